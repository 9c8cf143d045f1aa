"""Rule 29."""

import itertools
import random

import pytest
from msgspec.structs import replace

from roost.common.errors import NoValidHost, OverQuota
from roost.common.resources import Inventory
from roost.sched.claims import reserve
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.queue.clearing import MISSES
from roost.sched.queue.leavers import VICTIMS
from roost.sched.queue.preemption import PATIENCE_S, release
from tests.rig.ledger import new_id
from tests.rig.waiting import QueuedLedger, nodes_of


def borrowed(*sizes):
    """Each VCPU has a preemptible instance, named after its node and its number."""
    ledger = QueuedLedger(nodes_of(*sizes))
    for node, size in zip("ABCDEFGH", sizes, strict=False):
        for number in range(size):
            ledger.ask(f"{node}{number}", 1, force=[node], preemptible=True, project="blue")
    return ledger


@pytest.mark.parametrize("queue", [False, True])
def test_the_victims_room_passes_to_the_preemptor_and_to_nobody_else(queue):
    ledger = borrowed(3)
    assert not ledger.ask("owner", 2, queue=queue)
    assert (ledger.victims, ledger.place_of("owner").waits_for) == ({"A1", "A2"}, "preemption")
    ledger.end("A2")
    assert not ledger.ask("A2 again", 1, preemptible=True, priority=9)
    ledger.end("A1")
    assert (ledger.running, ledger.cache.evictions) == ({"A0", "owner"}, {})


def test_only_preemptible_instances_are_evicted_and_they_evict_nobody():
    ledger = QueuedLedger(nodes_of(2))
    ledger.ask("firm", 1), ledger.ask("loose", 1, preemptible=True)
    for name, size, preemptible in (("large", 2, False), ("peer", 1, True)):
        with pytest.raises(NoValidHost):
            ledger.ask(name, size, preemptible=preemptible, priority=9, queue=False)
    assert not ledger.victims


def test_the_lowest_priority_goes_and_then_the_fewest():
    ledger = QueuedLedger(nodes_of(2, 2, 2))
    ledger.ask("high", 2, preemptible=True, priority=1, force=["A"])
    ledger.ask("pair", 1, count=2, preemptible=True, force=["B"])
    ledger.ask("single", 2, preemptible=True, force=["C"])
    ledger.ask("owner", 2)
    assert ledger.victims == {"single"}


def test_nobody_is_evicted_for_a_request_that_is_over_quota_and_its_quota_is_kept_meanwhile():
    ledger = borrowed(4)
    ledger.quota("red", VCPU=3)
    ledger.ask("first", 2, queue=False)
    with pytest.raises(OverQuota, match="with 2 more held"):
        ledger.ask("second", 2, queue=False, priority=1)
    assert len(ledger.victims) == 2


@pytest.mark.parametrize("ending", ["owner", "firm"])
def test_evictions_are_called_off_if_the_preemptor_leaves_or_finds_other_room(ending):
    ledger = QueuedLedger(nodes_of(2, 2))
    ledger.ask("firm", 2), ledger.ask("loose", 2, preemptible=True)
    ledger.ask("owner", 2, queue=False)
    ledger.end(ending)
    assert (ledger.victims, ledger.cache.holds, ledger.running) == (set(), {}, {"firm", "loose", "owner"} - {ending})


def test_two_preemptors_share_a_node_and_a_victim_that_frees_enough_for_both():
    ledger = QueuedLedger(nodes_of(6))
    ledger.ask("small", 2, preemptible=True, priority=1), ledger.ask("large", 4, preemptible=True)
    ledger.ask("one", 2, queue=False), ledger.ask("two", 2, queue=False)
    assert ledger.victims == {"large"}
    ledger.ask("three", 2, queue=False)
    ledger.evict()
    assert ledger.running == {"one", "two", "three"}


def test_a_victim_that_never_goes_is_given_up_for_another():
    ledger = borrowed(1, 1)
    ledger.ask("owner", 1, queue=False)
    [first] = ledger.victims
    ledger.now += PATIENCE_S + 31
    ledger.settle()
    assert ledger.victims == {"A0", "B0"} - {first}


def test_a_preemptor_whose_node_goes_out_of_service_is_refused_and_evicts_nobody():
    ledger = borrowed(1)
    ledger.ask("owner", 1, queue=False)
    ledger.disable("A")
    assert (ledger.victims, type(ledger.refusals["owner"])) == (set(), NoValidHost)


def test_a_victim_on_another_node_frees_a_pool():
    pools = [{"name": "pool", "resources": {"DISK_GB": 100}, "aggregates": ["all"]}]
    ledger = QueuedLedger(nodes_of(2, 8, aggregates=["all"]) | {"pools": pools})
    for name in "ab":
        ledger.ask(name, {"VCPU": 1, "DISK_GB": 50}, force=["A"], preemptible=True)
    ledger.ask("owner", {"VCPU": 4, "DISK_GB": 50}, queue=False)
    assert ledger.victims == {"b"}
    ledger.evict()
    assert ledger.node_of("owner") == "B"


def fits_without(ledger, request, victims):
    with ledger.cache.trial():
        for key in list(ledger.cache.holds):
            release(ledger.cache, key)
        for key in victims:
            advance(ledger.cache, ClaimEvent.REPORT_GONE, ledger.cache.claims[key])
        try:
            return bool(
                reserve.select_destinations(ledger.cache, ledger.policy, request, "", ledger.now, ledger.chance)
            )
        except NoValidHost:
            return False


@pytest.mark.parametrize("seed", range(8))
def test_no_one_is_evicted_in_vain_or_where_fewer_of_the_same_victims_would_do(seed):
    rng, preempted = random.Random(seed), 0
    gpus = [{"name": "gpu", "count": 2, "resources": {"PGPU": 1}}]
    node = {"resources": {"VCPU": 6, "PCPU": 6, "MEMORY_MB": 8192}, "numa": {"cells": 2}, "devices": gpus}
    ledger = QueuedLedger({"nodes": [{"name": "n{n}", "count": 8, **node}]})
    apart = {"id": new_id(), "policy": "anti-affinity"}

    def ask(name, count, preemptible):
        shape = {"VCPU": rng.randint(1, 3), "MEMORY_MB": rng.choice((512, 1024, 3072))}
        shape |= {"PGPU": 1} if rng.random() < 0.2 else {}
        specs = {"hw:cpu_policy": "dedicated"} if rng.random() < 0.4 else {}
        fields = {"extra_specs": specs, "group": apart if rng.random() < 0.2 else None, "priority": rng.randint(0, 2)}
        try:
            return ledger.ask(name, shape, count, preemptible=preemptible, queue=False, **fields)
        except NoValidHost:
            return False

    for number in range(70):
        ask(number, 1, rng.random() < 0.8)
        ledger.evict()
    for name in range(100, 112):
        if ask(name, rng.choice((1, 1, 2, 4)), False):
            continue
        request, victims = ledger.requests[name], list(ledger.cache.evictions)
        if name in ledger.refusals:
            every = [key for claims in ledger.cache.preemptible.values() for key in claims]
            assert not victims and not fits_without(ledger, request, every)
            continue
        assert not any(
            fits_without(ledger, request, some) for some in itertools.combinations(victims, len(victims) - 1)
        )
        ledger.evict()
        assert name in ledger.running
        preempted += 1
    assert preempted


def test_a_waiting_preemptible_request_keeps_no_other_out():
    ledger = QueuedLedger(nodes_of(4, 4))
    ledger.ask("web", 1)
    ledger.ask("everything", 4, count=2, preemptible=True, priority=9, project="blue")
    assert ledger.ask("db", 1, queue=False) and not ledger.ask("later", 1, preemptible=True)


@pytest.mark.parametrize("size", [2, 3])
def test_two_preemptors_on_one_node_with_a_pool_evict_one_each(size):
    pools = [{"name": "pool", "resources": {"DISK_GB": 100}, "aggregates": ["all"]}]
    ledger = QueuedLedger(nodes_of(size, aggregates=["all"]) | {"pools": pools})
    ledger.ask("loose", 1, count=size, preemptible=True)
    for name in "ab":
        ledger.ask(name, {"VCPU": 1, "DISK_GB": 10}, queue=False)
    assert len(ledger.cache.evictions) == 2
    ledger.evict()
    assert ledger.running >= {"a", "b"}


def test_many_preemptors_within_one_notice_all_find_victims():
    count = MISSES + 5
    ledger = QueuedLedger({"nodes": [{"name": "n{n}", "count": count, "resources": {"VCPU": 1}}]})
    ledger.ask("loose", 1, count=count, preemptible=True)
    for number in range(count):
        ledger.ask(number, 1, queue=False)
    assert len(ledger.cache.evictions) == count


def test_an_affinity_group_stays_where_its_member_is_preempting():
    ledger, together = QueuedLedger(nodes_of(4, 1)), {"id": new_id(), "policy": "affinity"}
    ledger.ask("loose", 2, count=2, preemptible=True)
    ledger.ask("large", 2, group=together, queue=False), ledger.ask("small", 1, group=together, queue=False)
    ledger.evict()
    assert ledger.node_of("large") == ledger.node_of("small") == "A"


def test_evictions_are_called_off_if_a_lowered_quota_or_a_changed_node_would_refuse_the_preemptor():
    ledger = borrowed(1, 1, 1)
    for name in "abc":
        ledger.ask(name, 1, queue=False)
    ledger.quota("red", VCPU=2)
    assert (len(ledger.victims), list(ledger.refusals)) == (2, ["c"])
    for host in map(ledger.host, "ABC"):
        ledger.cache.put(replace(host.provider, inventories={"VCPU": Inventory(4, min_unit=2)}))
    ledger.dispatcher.retry_all()
    ledger.settle()
    assert not ledger.victims


@pytest.mark.parametrize("is_warm", [False, True])
def test_victims_free_nothing_of_a_class_that_their_node_no_longer_offers(is_warm):
    ledger = borrowed(2, 2)
    hosts, (changed, other) = ledger.cache.hosts, map(ledger.host, "AB")
    if is_warm:
        VICTIMS.amounts(hosts, "VCPU")
    ledger.cache.put(replace(changed.provider, inventories={"PCPU": Inventory(2)}))
    assert VICTIMS.amounts(hosts, "VCPU")[[changed.row, other.row]].tolist() == [0, 2]


def test_the_first_in_line_gets_a_hold_on_a_node_where_another_is_preempting():
    ledger = borrowed(3)
    ledger.ask("small", 1, queue=False), ledger.ask("large", 3, priority=9)
    with pytest.raises(NoValidHost):
        ledger.ask("later", 1, queue=False)


def with_disks(*, pool_gb):
    """A has 30 GB of its own, and shares a pool with B, which has none."""
    nodes = [
        {"name": "A", "resources": {"VCPU": 2, "PCPU": 2, "DISK_GB": 30}, "aggregates": ["all"]},
        {"name": "B", "resources": {"VCPU": 2}, "aggregates": ["all"]},
    ]
    pools = [{"name": "pool", "resources": {"DISK_GB": pool_gb}, "aggregates": ["all"]}]
    return QueuedLedger({"nodes": nodes, "pools": pools})


@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize(("pool_gb", "starts"), [(8, False), (25, True)])
def test_a_disk_that_is_held_on_a_node_is_not_taken_because_its_pool_has_room(pool_gb, starts, preemptible):
    ledger = with_disks(pool_gb=pool_gb)
    ledger.ask("in the way", 2, force=["A"], preemptible=preemptible)
    assert not ledger.ask("first", {"VCPU": 2, "DISK_GB": 10}, force=["A"])
    assert ledger.ask("later", {"PCPU": 1, "DISK_GB": 25}) is starts
    assert ledger.host("A").free("DISK_GB") == 30
    ledger.end("in the way")
    assert "first" in ledger.running


@pytest.mark.parametrize("preemptible", [False, True])
def test_a_disk_that_is_held_in_a_pool_is_not_taken_because_a_node_has_room(preemptible):
    ledger = with_disks(pool_gb=40)
    ledger.ask("in the way", 2, force=["B"], preemptible=preemptible)
    assert not ledger.ask("first", {"VCPU": 2, "DISK_GB": 20}, force=["B"])
    with pytest.raises(NoValidHost, match="holds room for a request that waits"):
        ledger.ask("later", {"PCPU": 1, "DISK_GB": 35}, queue=False)
    ledger.end("in the way")
    assert "first" in ledger.running
