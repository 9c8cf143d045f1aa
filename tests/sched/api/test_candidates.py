import uuid

from roost.common.context import Context
from roost.common.resources import Inventory, Writer
from roost.sched.ledger.records import Provider
from tests.rig.placement import View

INCOMPLETE = "Roost-Incomplete"


def candidates(view, query):
    return view.get(f"/allocation_candidates?{query}")["allocation_requests"]


def groups(count, resources):
    return "&".join(f"resources{n}={resources}" for n in range(1, count + 1))


def wide_tree(view, devices):
    root = view.provider("root")
    return [view.provider(f"gpu-{n}", {"VGPU": 1}, parent=root) for n in range(devices)]


def test_isolate_does_not_inflate_a_class_of_the_unnamed_group(view):
    root = view.provider("root", {"VCPU": 16})
    view.provider("child", {"VCPU": 16}, parent=root)
    found = candidates(view, "resources=VCPU:2&resources1=VCPU:2&group_policy=isolate")
    assert [sum(share["resources"]["VCPU"] for share in each["allocations"].values()) for each in found] == [4] * 4


def test_a_pool_that_serves_the_unnamed_group_goes_with_every_tree(view):
    aggregates = [str(uuid.uuid4())]
    pool = view.provider("pool", {"DISK_GB": 10}, ["MISC_SHARES_VIA_AGGREGATE"], aggregates)
    hosts = [view.provider(f"host-{n}", {"VCPU": 4}, aggregates=aggregates) for n in range(3)]
    found = [each["mappings"] for each in candidates(view, "resources=DISK_GB:1&resources1=VCPU:1")]
    assert sorted(found, key=lambda each: hosts.index(each["1"][0])) == [{"": [pool], "1": [host]} for host in hosts]
    assert len(candidates(view, "resources=DISK_GB:1")) == 1


def test_a_limit_bounds_a_search_that_has_billions_of_answers(view):
    wide_tree(view, 16)
    answer = view.call("GET", f"/allocation_candidates?{groups(12, 'VGPU:1')}&group_policy=none&limit=5")
    assert len(answer.json()["allocation_requests"]) == 5 and INCOMPLETE not in answer.headers


def test_with_no_limit_the_budget_bounds_it_and_other_trees_still_count(view):
    wide_tree(view, 16)
    other = view.provider("other", {"VGPU": 12})
    answer = view.call("GET", f"/allocation_candidates?{groups(12, 'VGPU:1')}&group_policy=none")
    assert answer.headers[INCOMPLETE] == "true" and other in answer.json()["provider_summaries"]


def test_a_hopeless_search_among_equal_devices_is_complete(view):
    wide_tree(view, 12)
    answer = view.call("GET", f"/allocation_candidates?{groups(13, 'VGPU:1')}&group_policy=isolate")
    assert answer.json()["allocation_requests"] == [] and INCOMPLETE not in answer.headers


def test_a_fleet_of_many_slices_is_listed_whole(local_cloud):
    def fill(cache):
        for n, key in enumerate(keys):
            inventories = {"VCPU": Inventory(1 + n % 2, writer=Writer.API)}
            cache.put(Provider(key, key, key, inventories=inventories, writer=Writer.API))

    cloud, keys = local_cloud(), [str(uuid.uuid4()) for _ in range(4500)]
    cloud.services["scheduler"].core.loop.write(Context(), fill)
    view = View.of(cloud)
    assert set(view.get("/allocation_candidates?resources=VCPU:2")["provider_summaries"]) == set(keys[1::2])
    assert len(view.get("/allocation_candidates?resources=VCPU:1&limit=1500")["provider_summaries"]) == 1500
    assert len(view.get("/resource_providers?resources=VCPU:2")["resource_providers"]) == 2250
