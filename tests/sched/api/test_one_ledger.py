"""Agents, the decision and the API share one ledger, and each fact has one writer."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.common import wire
from roost.common.context import Context, new_request_id
from roost.common.errors import NoValidHost
from roost.common.requests import Request
from roost.testing import wait_until
from tests.rig.placement import View, written

NODE = {"name": "cn", "resources": {"VCPU": 8, "MEMORY_MB": 4096}, "traits": ["HW_CPU_X86_AVX2"]}
FLEET = {"nodes": [NODE]}
SHARING = "MISC_SHARES_VIA_AGGREGATE"


@pytest.fixture
def cloud(local_cloud):
    return local_cloud(FLEET)


def select(cloud, resources, instance=None):
    request = wire.parse({"instances": [instance or str(uuid.uuid4())], "resources": resources}, Request, "it")
    return cloud.scheduler.select_destinations(Context(new_request_id()), request)[0][0]


def test_what_the_api_allocates_counts_in_the_next_decision(cloud):
    view = View.of(cloud)
    consumer = view.allocate({view.id_of("cn"): {"VCPU": 6}})
    with pytest.raises(NoValidHost):
        select(cloud, {"VCPU": 3})
    view.do("DELETE", f"/allocations/{consumer}")
    assert select(cloud, {"VCPU": 3}).node_name == "cn"
    refused = view.try_allocate({view.id_of("cn"): {"VCPU": 6}})
    assert (refused.status_code, refused.json()["errors"][0]["detail"]) == (409, "cn is short of 1 VCPU")


def test_an_agents_claim_shows_and_cannot_be_changed(cloud):
    view = View.of(cloud)
    node = view.id_of("cn")
    cloud.build("web", {"VCPU": 2, "MEMORY_MB": 512})
    [claim] = view.get(f"/resource_providers/{node}/allocations")["allocations"]
    shown = view.get(f"/allocations/{claim}")
    assert shown["allocations"][node]["resources"] == {"VCPU": 2, "MEMORY_MB": 512}
    assert view.get("/usages?project_id=default")["usages"] == {
        "INSTANCE": {"VCPU": 2, "MEMORY_MB": 512, "consumer_count": 1}
    }
    for allocations in ({node: {"VCPU": 1}}, {}):
        assert view.try_allocate(allocations, claim, generation=shown["consumer_generation"]).status_code == 409
    assert view.call("DELETE", f"/allocations/{claim}").status_code == 409
    assert view.used(node) == {"VCPU": 2, "MEMORY_MB": 512}


def test_an_overlapping_claim_shows_only_its_excess(cloud):
    view, instance = View.of(cloud), cloud.build("web", {"VCPU": 2, "MEMORY_MB": 512})
    second = select(cloud, {"VCPU": 5, "MEMORY_MB": 256}, instance.id)
    shares = view.get(f"/resource_providers/{second.node}/allocations")["allocations"]
    assert shares.pop(second.claim)["resources"] == {"VCPU": 3}
    assert [share["resources"] for share in shares.values()] == [{"VCPU": 2, "MEMORY_MB": 512}]
    assert view.get(f"/allocations/{second.claim}")["allocations"][second.node]["resources"] == {"VCPU": 3}
    assert view.used(second.node) == {"VCPU": 5, "MEMORY_MB": 512}


def test_what_an_agent_reports_cannot_be_changed(cloud):
    view = View.of(cloud)
    node, other = view.id_of("cn"), view.provider("other")
    path = f"/resource_providers/{node}"
    before = view.get(f"{path}/inventories")
    attempts = [
        view.try_set(node, "inventories", before["inventories"] | {"VCPU": {"total": 99}}),
        view.try_set(node, "traits", []),
        view.call("DELETE", f"{path}/inventories/VCPU"),
        view.call("DELETE", f"{path}/inventories"),
        view.call("DELETE", f"{path}/traits"),
        view.call("PUT", path, {"name": "renamed"}),
        view.call("PUT", path, {"name": "cn", "parent_provider_uuid": other}),
        view.call("POST", "/reshaper", {"inventories": {node: before | {"inventories": {}}}, "allocations": {}}),
        view.call("DELETE", path),
    ]
    assert [(each.status_code, "reported by an agent" in each.text) for each in attempts] == [(409, True)] * 9
    assert view.get(f"{path}/inventories") == before


def test_what_the_api_adds_to_a_node_outlives_its_agents_reports(cloud):
    view = View.of(cloud)
    node = view.id_of("cn")
    path = f"/resource_providers/{node}"
    view.set(node, "traits", [*view.get(f"{path}/traits")["traits"], "STORAGE_DISK_SSD"])
    view.set(node, "inventories", view.get(f"{path}/inventories")["inventories"] | {"VGPU": {"total": 2}})
    view.allocate({node: {"VGPU": 1, "VCPU": 1}})
    cloud.stop("agent")
    cloud.start_agent({"nodes": [NODE | {"traits": [], "resources": {"VCPU": 4}}]})
    wait_until(lambda: view.get(f"{path}/inventories").get("inventories").keys() == {"VCPU", "VGPU"})
    traits = view.get(f"{path}/traits")["traits"]
    assert "STORAGE_DISK_SSD" in traits and "HW_CPU_X86_AVX2" not in traits
    assert view.used(node) == {"VGPU": 1, "VCPU": 1}
    assert cloud.audit() == []


def test_an_outside_pool_serves_roosts_instances(cloud):
    view, aggregate = View.of(cloud), str(uuid.uuid4())
    pool = view.provider("array", {"DISK_GB": 100}, [SHARING], [aggregate])
    view.set(view.id_of("cn"), "aggregates", [aggregate])
    assert cloud.build("web", {"VCPU": 1, "MEMORY_MB": 256, "DISK_GB": 60}).state == "active"
    [share] = view.get(f"/resource_providers/{pool}/allocations")["allocations"].values()
    assert share["resources"] == view.used(pool) == {"DISK_GB": 60}
    assert view.call("DELETE", f"/resource_providers/{pool}").status_code == 409
    assert cloud.build("big", {"VCPU": 1, "MEMORY_MB": 256, "DISK_GB": 60}).state == "error"


def test_a_provider_with_no_agent_is_offered_only_through_the_api(cloud):
    view = View.of(cloud)
    key = view.provider("cluster", {"VCPU": 100})
    assert list(view.get("/allocation_candidates?resources=VCPU:50")["provider_summaries"]) == [key]
    with pytest.raises(NoValidHost):
        select(cloud, {"VCPU": 50})


def test_two_schedulers_never_allocate_beyond_capacity(cloud):
    first = View.of(cloud)
    urls, node = [first.url, cloud.start_scheduler("second").http.url], first.id_of("cn")
    with ThreadPoolExecutor(12) as threads:
        answers = threads.map(lambda n: View(urls[n % 2], cloud.token).try_allocate({node: {"VCPU": 1}}), range(24))
    assert sorted(answer.status_code for answer in answers) == [204] * 8 + [409] * 16


def test_a_change_that_adds_nothing_is_allowed_past_capacity(view):
    key = view.provider("host", {"VCPU": 8})
    instance, migration = view.allocate({key: {"VCPU": 8}}), str(uuid.uuid4())
    view.set(key, "inventories", {"VCPU": {"total": 4}})
    view.do("POST", "/allocations", {migration: written({key: {"VCPU": 8}}), instance: written({}, generation=1)})
    assert view.get(f"/allocations/{instance}") == {"allocations": {}}
    assert view.try_allocate({key: {"VCPU": 9}}, migration, generation=1).status_code == 409
    assert view.try_allocate({key: {"VCPU": 7}}, migration, generation=1).status_code == 204


def test_a_consumer_follows_its_providers_and_shows_on_each(view, shared_cloud):
    def node():
        loop = shared_cloud.services["scheduler"].core.loop
        return loop.read(Context(), lambda cache: cache.claims[consumer].claim.node)

    pool = view.provider("pool", {"DISK_GB": 9}, [SHARING])
    a, b = view.provider("a", {"VCPU": 4}), view.provider("b")
    child = view.provider("child", {"VCPU": 4}, parent=b)
    consumer = view.allocate({pool: {"DISK_GB": 1}, a: {"VCPU": 1}})
    assert node() == a
    view.allocate({a: {"VCPU": 1}, child: {"VCPU": 1}}, consumer, generation=1)
    assert node() == b
    assert all(consumer in view.get(f"/resource_providers/{key}/allocations")["allocations"] for key in (a, child))
    view.do("PUT", f"/resource_providers/{child}", {"name": "child", "parent_provider_uuid": a})
    assert node() == a


def test_the_fragments_that_nova_reads_are_there(view):
    key = view.provider("host", {"VCPU": 8})
    stale = view.try_allocate({key: {"VCPU": 1}}, view.allocate({key: {"VCPU": 1}})).json()["errors"][0]
    assert stale["code"] == "placement.concurrent_update" and "consumer generation conflict" in stale["detail"]
    assert "Conflicting resource provider name:" in view.call("POST", "/resource_providers", {"name": "host"}).text


def test_a_removal_that_a_consumer_prevents_gives_up_no_instance(cloud, cli):
    view, consumer = View.of(cloud), str(uuid.uuid4())
    cloud.build("web", {"VCPU": 1})
    body = {"project_id": "p", "user_id": "u", "consumer_generation": None, "consumer_type": "OTHER"}
    body["allocations"] = {view.id_of("cn"): {"resources": {"VCPU": 2}}}
    assert view.call("PUT", f"/allocations/{consumer}", body).status_code == 204
    assert f"the consumer {consumer}" in cli(cloud, "node", "remove", "cn").err
    cli(cloud, "node", "fence", "cn")
    assert f"the consumer {consumer}" in cli(cloud, "node", "remove", "cn", "--force").err
    assert (cloud.instance("web").state, cloud.used("cn")) == ("active", {"VCPU": 3})


def test_the_api_cannot_undo_what_an_instance_was_promised(local_cloud, cli):
    fleet = {
        "nodes": [NODE | {"aggregates": ["rack", "storage"]}],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 100}, "aggregates": ["storage"]}],
        "aggregates": [{"name": "rack", "zone": "az1"}, {"name": "storage"}, {"name": "far", "zone": "az2"}],
    }
    cloud = local_cloud(fleet)
    view, web = View.of(cloud), cloud.build("web", {"VCPU": 1, "DISK_GB": 10}, zone="az1")
    node, pool = (f"/resource_providers/{view.id_of(name)}" for name in ("cn", "ceph"))
    ids = {each["name"]: each["id"] for each in cli(cloud, "aggregate", "list", "-f", "json").json}

    def join(path, *names):
        body = {"aggregates": [ids[name] for name in names]}
        return view.call("PUT", f"{path}/aggregates", view.get(f"{path}/aggregates") | body)

    changes = [
        (lambda: join(node, "storage"), "take cn out of the zone az1"),
        (lambda: join(node, "rack"), "cut cn off from the pool ceph"),
        (lambda: join(pool), "cut cn off from the pool ceph"),
        (lambda: view.call("DELETE", f"{pool}/traits"), "cut cn off from the pool ceph"),
        (lambda: view.call("PUT", pool, {"name": "newer"}), "rename the pool ceph"),
    ]
    for change, harm in changes:
        answer = change()
        assert answer.status_code == 409 and harm in answer.text and web.id in answer.text
    assert "cn would be in two zones" in join(node, "rack", "storage", "far").text
    assert cloud.build("second", {"VCPU": 1, "DISK_GB": 10}, zone="az1").pool == "ceph"
    cloud.delete("web")
    cloud.delete("second")
    assert [change().status_code for change, _ in changes] == [200, 200, 200, 204, 200]
