import contextlib
import random
import tracemalloc

import pytest

from roost.common.context import Context
from roost.common.errors import NoValidHost
from roost.common.instances import Flavor
from roost.common.requests import Group, GroupPolicy, Request
from roost.sched.decision.policy import load_policy
from roost.sched.decision.rank import Decision
from roost.sched.ledger.hosts import Follows, served_by_agents
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.request import Ask
from roost.sched.weights.pack.history import HALF_LIFE, ShapeHistory, ShapeSummary
from roost.sched.weights.pack.states import FIRST_SIZE, NodeStates
from roost.testing.cloud import wait_until
from tests.rig.ledger import Ledger, new_id

PACK = {"scheduler": {"strategy": "pack"}}
SHARE = "CUSTOM_GPU_MILLI"


def nodes(**resources):
    return {"nodes": [{"name": name, "resources": amounts} for name, amounts in resources.items()]}


def ask_and_leave(ledger, resources, times=20, **fields):
    for _ in range(times):
        with ledger.cache.trial():
            ledger.place(resources, **fields)


def fits(ledger, resources, **fields):
    count = 0
    with contextlib.suppress(NoValidHost):
        while ledger.place(resources, **fields):
            count += 1
    return count


def best_for(ledger, resources):
    """As `roost explain` asks: nothing is reserved, and nothing learnt."""
    request = Request((new_id(),), resources)
    ask = Ask(request, ledger.policy.shape_of(request), request.instances[0], ledger.now, ledger.chance)
    hosts = ledger.cache.hosts
    return next(Decision(hosts, ledger.policy, ask, served_by_agents(hosts)).fits())[0].name


@pytest.mark.parametrize("name", ["VCPU", "DISK_GB", "CUSTOM_LICENCE"])
@pytest.mark.parametrize(("common", "expected"), [(8, "ten"), (5, "eight")])
def test_a_small_request_goes_where_it_costs_the_common_shape_nothing(name, common, expected):
    ledger = Ledger(nodes(eight={name: 8}, ten={name: 10}), PACK)
    ask_and_leave(ledger, {name: common})
    assert ledger.place({name: 2}).node_name == expected


def test_it_keeps_whole_nodes_that_spreading_breaks_up():
    def large_after_small(settings):
        ledger = Ledger({"nodes": [{"name": "cn-{n}", "count": 4, "resources": {"VCPU": 8}}]}, settings)
        ledger.select({"VCPU": 1}, count=8)
        return fits(ledger, {"VCPU": 8})

    assert (large_after_small({}), large_after_small(PACK)) == (0, 3)


def test_it_does_not_strand_one_class_behind_another():
    ledger = Ledger(nodes(gpu={"VCPU": 4, "PGPU": 1}, plain={"VCPU": 64}), PACK)
    ask_and_leave(ledger, {"VCPU": 4, "PGPU": 1}, times=2)
    assert ledger.place({"VCPU": 2}).node_name == "plain"


def test_it_keeps_room_on_nodes_with_a_trait_in_demand():
    fleet = nodes(fast={"VCPU": 4}, plain={"VCPU": 64})
    fleet["nodes"][0]["traits"] = ["CUSTOM_FAST"]
    ledger = Ledger(fleet, PACK)
    ask_and_leave(ledger, {"VCPU": 4}, extra_specs={"trait:CUSTOM_FAST": "required"})
    assert ledger.place({"VCPU": 2}).node_name == "plain"


def gpu_nodes(**devices):
    def entry(name, sizes):
        gpus = [{"name": f"gpu{index}-", "resources": {SHARE: size}} for index, size in enumerate(sizes)]
        return {"name": name, "resources": {"VCPU": 8}, "devices": gpus}

    return {"nodes": [entry(name, sizes) for name, sizes in devices.items()]}


def test_shares_are_judged_device_by_device_and_not_by_their_total():
    ledger = Ledger(gpu_nodes(whole=[1000], parts=[500, 500]), PACK)
    ask_and_leave(ledger, {SHARE: 1000})
    assert ledger.place({SHARE: 300}).node_name == "parts"


def test_it_keeps_devices_together_for_shapes_that_need_several():
    ledger = Ledger(gpu_nodes(two=[1000] * 2, three=[1000] * 3), PACK)
    pair = {f"resources1:{SHARE}": 1000, f"resources2:{SHARE}": 1000}
    ask_and_leave(ledger, {}, extra_specs=pair)
    assert ledger.place({SHARE: 1000}).node_name == "three"
    assert fits(ledger, {}, extra_specs=pair) == 2


def test_every_device_of_a_node_with_many_can_be_had():
    ledger = Ledger(gpu_nodes(a=[2] * 20, b=[2] * 20), PACK)
    assert fits(ledger, {SHARE: 2}) == 40


def test_instances_of_like_size_stay_together():
    ledger = Ledger(nodes(large={"VCPU": 32}, small={"VCPU": 32}), PACK)
    ledger.place({"VCPU": 8}, force=["large"])
    ledger.select({"VCPU": 1}, count=8, force=["small"])
    assert (best_for(ledger, {"VCPU": 1}), best_for(ledger, {"VCPU": 8})) == ("small", "large")


def test_disk_in_a_pool_does_not_hide_the_other_classes():
    fleet = nodes(eight={"VCPU": 8}, ten={"VCPU": 10})
    for entry in fleet["nodes"]:
        entry["aggregates"] = ["rack"]
    ledger = Ledger(fleet | {"pools": [{"name": "ceph", "resources": {"DISK_GB": 99}, "aggregates": ["rack"]}]}, PACK)
    ask_and_leave(ledger, {"VCPU": 8, "DISK_GB": 10})
    assert ledger.place({"VCPU": 2, "DISK_GB": 10}).node_name == "ten"
    assert ledger.place({"DISK_GB": 10})


def test_requests_that_can_never_fit_teach_it_nothing():
    ledger = Ledger(nodes(eight={"VCPU": 8}, ten={"VCPU": 10}), PACK)
    for number in range(100):
        for resources in ({"VCPU": 2**31 - 1 - number}, {f"CUSTOM_MISSING_{number}": 1}) * 3:
            with pytest.raises(NoValidHost):
                ledger.place(resources)
    ledger.cache.put(FlavorCatalog((Flavor("large", {"VCPU": 8}),)))
    assert best_for(ledger, {"VCPU": 2}) == "ten"


def test_a_restarted_scheduler_learns_from_the_claims():
    ledger = Ledger(nodes(eight={"VCPU": 8}, ten={"VCPU": 10}, full={"VCPU": 80}), PACK)
    ledger.select({"VCPU": 8}, count=10, force=["full"])
    ledger.policy = load_policy(ledger.conf)
    assert ledger.place({"VCPU": 2}).node_name == "ten"


def test_flavors_count_before_anyone_asks_and_outlive_a_restart(local_cloud, cli):
    cloud = local_cloud(nodes(eight={"VCPU": 8}, ten={"VCPU": 10}), PACK)
    assert cloud.build("before", {"VCPU": 2}).node == "eight"
    cloud.delete("before")
    wait_until(lambda: not cloud.used("eight"))
    assert cli(cloud, "flavor", "create", "large", "--resource", "VCPU=8").status == 0
    cloud.stop("scheduler")
    scheduler = cloud.start_scheduler()
    assert scheduler.core.loop.read(Context(), lambda cache: len(cache.records[FlavorCatalog])) == 1
    assert cloud.build("after", {"VCPU": 2}).node == "ten"


def test_trials_teach_it_nothing():
    ledger = Ledger(nodes(eight={"VCPU": 8}, ten={"VCPU": 10}), PACK)
    for _ in range(20):
        best_for(ledger, {"VCPU": 8})
    assert ledger.place({"VCPU": 2}).node_name == "eight"


def test_old_demand_gives_way_to_new():
    demand, old, new = (
        ShapeHistory(Ledger({"nodes": []}).cache),
        ShapeSummary((("VCPU", 8),)),
        ShapeSummary((("VCPU", 5),)),
    )
    for outline, times in ((old, HALF_LIFE), (new, HALF_LIFE * 3 // 4)):
        for number in range(times):
            demand.add(outline)
            if number % 500 == 0:
                demand.mix(())
    assert [outline for outline, _ in demand.mix(())] == [new, old]


def test_endless_new_shapes_take_bounded_memory_and_do_not_push_out_a_common_one():
    demand, common = ShapeHistory(Ledger({"nodes": []}).cache), ShapeSummary((("VCPU", 8),))
    tracemalloc.start()
    for number in range(20_000):
        demand.add(ShapeSummary((("MEMORY_MB", number),)) if number % 10 else common)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1_000_000
    assert demand.mix(())[0][0] == common


def test_states_stay_true_when_their_numbers_are_used_again():
    ledger = Ledger(nodes(busy={"MEMORY_MB": 100_000}, idle={"MEMORY_MB": 7}))
    hosts, cache = ledger.cache.hosts, ledger.cache
    states, busy = NodeStates(hosts), ledger.host("busy")
    for used in range(FIRST_SIZE + 50):
        cache.used[busy.id] = {"MEMORY_MB": used}
        hosts.touch(busy.id, Follows.CLAIMS)
        numbers = states.of_nodes()[[busy.row, ledger.host("idle").row]]
        assert states.free("MEMORY_MB")[numbers, 0].tolist() == [100_000 - used, 7]
    assert (states.era, states.size) == (1, FIRST_SIZE)
    del cache.used[busy.id]  # no claim accounts for it, and the cache is checked at teardown
    hosts.touch(busy.id, Follows.CLAIMS)


def test_it_allocates_more_of_the_gpus_than_stacking_does():
    def allocated(settings):
        gpus = [{"name": "gpu", "count": 4, "resources": {SHARE: 100}}]
        fleet = {"nodes": [{"name": "cn-{n}", "count": 25, "resources": {"VCPU": 48}, "devices": gpus}]}
        ledger, chance, total = Ledger(fleet, settings), random.Random(1), 0
        for _ in range(240):
            cpus, share = chance.choice([(2, 30), (4, 70), (12, 100), (10, 0), (3, 45), (6, 55)])
            with contextlib.suppress(NoValidHost):
                ledger.place({"VCPU": cpus, SHARE: share})
                total += share
        return total

    assert allocated(PACK) > allocated({"filter_scheduler": {"cpu_weight_multiplier": -1}})


def test_a_count_on_a_copy_and_a_dry_run_leave_the_live_packer_as_it_was(local_cloud):
    cloud = local_cloud(nodes(a={"VCPU": 8}, b={"VCPU": 8}), settings=PACK)
    cloud.build("first", {"VCPU": 2})
    [packer] = (each for each in cloud.services["scheduler"].core.policy.weighers if each.strategy == "pack")
    before = vars(packer).copy(), packer.history.seen

    together = Request((new_id(),), {"VCPU": 1}, group=Group(new_id(), GroupPolicy.AFFINITY))
    assert cloud.scheduler.count_capacity(Context(), together).fits in (6, 8)
    [[tried]] = cloud.scheduler.try_moves(Context(), [(Request((new_id(),), {"VCPU": 3}),)])
    assert tried.node_name in ("a", "b")
    assert (vars(packer), packer.history.seen) == before
