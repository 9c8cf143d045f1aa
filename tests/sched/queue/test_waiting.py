"""Promise 10, and rules 27 and 28."""

import dataclasses
import random

import pytest

from roost.common.errors import NoValidHost, OverQuota, PluginFailed
from roost.sched.filters.base import Filter, Rule
from roost.sched.queue.intake import withdraw
from tests.rig.ledger import new_id
from tests.rig.waiting import QueuedLedger, nodes_of


def full(*sizes, limit=None, **options):
    """Each VCPU has an instance, named after its node and its number."""
    ledger = QueuedLedger(nodes_of(*sizes), **options)
    for node, size in zip("ABCDEFGH", sizes, strict=False):
        for number in range(size):
            ledger.ask(f"{node}{number}", 1, force=[node], limit=limit, project="first")
    return ledger


def test_priority_goes_first_and_then_arrival():
    ledger = full(1)
    for name, priority in (("old", 0), ("low", -1), ("new", 0), ("high", 3)):
        ledger.ask(name, 1, priority=priority)
    assert ledger.waiting == ["high", "old", "new", "low"]
    for ending, starting in zip(["A0", *ledger.waiting], ledger.waiting, strict=False):
        ledger.end(ending)
        assert ledger.running == {starting}


def test_fair_puts_first_the_project_that_has_used_least_of_late_until_a_request_is_overdue():
    ledger = QueuedLedger(nodes_of(2), order="fair", overdue_after=1000)
    ledger.now += 10
    ledger.ask("past", 2)
    ledger.now += 100
    ledger.end("past")
    ledger.now += 10
    ledger.ask("blocker", 2, project="green")
    ledger.ask("heavy", 2)
    ledger.ask("light", 2, project="blue")
    assert ledger.waiting == ["light", "heavy"]
    ledger.end("blocker")
    assert ledger.running == {"light"}
    ledger.now += 1000
    ledger.ask("lighter", 2, project="grey")
    ledger.end("light")
    assert ledger.running == {"heavy"}


def test_room_is_held_for_the_first_in_line_against_all_but_a_higher_priority():
    ledger = full(4, 4)
    assert not ledger.ask("large", 4) and not ledger.ask("small", 2)
    ledger.end("B0", "B1")
    with pytest.raises(NoValidHost, match="B holds its room for a request that waits"):
        ledger.ask("impatient", 1, queue=False)
    assert ledger.ask("urgent", 1, priority=1, queue=False)
    ledger.end("A0")
    ledger.end("urgent", "B2", "B3")
    assert (ledger.node_of("large"), ledger.waiting) == ("B", ["small"])


def test_others_go_ahead_on_other_room_or_if_their_time_limits_end_first():
    ledger = QueuedLedger(nodes_of(4, 2))
    ledger.ask("running", 2, limit=100, force=["A"])
    ledger.ask("large", 4)
    assert ledger.place_of("large").expected_start == pytest.approx(ledger.now + 100, abs=1)
    assert ledger.ask("elsewhere", 2) and ledger.node_of("elsewhere") == "B"
    assert not ledger.ask("too long", 1, limit=101) and not ledger.ask("endless", 1)
    assert ledger.ask("short", 2, limit=90)
    ledger.end("short", "running")
    assert "large" in ledger.running


def test_those_behind_the_first_get_an_expected_start_too():
    ledger = full(1, limit=100)
    for name, limit in (("a", 50), ("b", None), ("c", 10)):
        ledger.ask(name, 1, limit=limit)
    starts = [ledger.place_of(name).expected_start for name in "abc"]
    assert starts == [pytest.approx(ledger.now + 100, abs=1), pytest.approx(ledger.now + 150, abs=1), None]


def test_a_request_that_may_wait_for_ever_does_not_let_the_next_starve():
    gpu = {"name": "G", "resources": {"VCPU": 1, "PGPU": 1}}
    ledger = QueuedLedger({"nodes": [gpu, *nodes_of(2)["nodes"]]})
    ledger.ask("for good", {"VCPU": 1, "PGPU": 1})
    ledger.ask("x", 1), ledger.ask("y", 1)
    for name, shape in (("gpu", {"VCPU": 1, "PGPU": 1}), ("large", 2), ("small", 1)):
        ledger.ask(name, shape)
    ledger.end("x")
    ledger.end("y")
    assert (ledger.node_of("large"), ledger.waiting) == ("A", ["gpu", "small"])


def test_a_batch_waits_and_starts_as_one_and_keeps_its_place_if_it_shrinks():
    ledger = full(1, 1, 1)
    ledger.ask("batch", 1, count=3), ledger.ask("later", 1)
    ledger.end("A0", "B0")
    assert ledger.running == {"C0"}
    withdraw(ledger.cache, ledger.requests["batch"].claims[:1])
    ledger.dispatcher.run(ledger.cache, ledger.now)
    assert set(ledger.requests["batch"].claims) & ledger.cache.claims.keys() == set(ledger.requests["batch"].claims[1:])


def group(policy, **more):
    return {"id": new_id(), "policy": policy, **more}


@pytest.mark.parametrize(
    ("shape", "count", "fields"),
    [(5, 1, {}), (3, 3, {}), (1, 3, {"group": group("anti-affinity")}), (1, 5, {"group": group("affinity")})],
)
def test_what_can_never_fit_is_refused_at_once(shape, count, fields):
    ledger = full(4, 4)
    with pytest.raises(NoValidHost, match=r"can n?ever fit") as refusal:
        ledger.ask("never", shape, count, **fields)
    assert refusal.value.explanation["never_fits"] and not ledger.cache.waiting


def test_a_project_may_have_only_so_many_waiting():
    ledger = full(4, max_waiting=3)
    ledger.ask("a", 1, count=3)
    with pytest.raises(OverQuota, match="3 instances of the project 'red' may wait, and 3 do"):
        ledger.ask("b", 1)
    assert not ledger.ask("c", 1, project="blue")


def test_a_hold_leaves_a_node_that_goes_out_of_service_and_a_node_that_returns_starts_a_request():
    ledger = full(2, 2)
    ledger.ask("large", 2)
    ledger.end("A0")
    ledger.disable("A")
    assert [list(hold.nodes) for hold in ledger.cache.holds.values()] == [[ledger.host("B").id]]
    ledger.end("A1")
    assert ledger.waiting == ["large"]
    ledger.disable("A", None)
    assert ledger.node_of("large") == "A"


def test_pinned_cpus_in_one_cell_are_held():
    node = {"resources": {"PCPU": 4, "MEMORY_MB": 8192}, "numa": {"cells": 2}}
    ledger = QueuedLedger({"nodes": [{"name": "A", **node}]})
    one, pinned = {"VCPU": 1, "MEMORY_MB": 512}, {"extra_specs": {"hw:cpu_policy": "dedicated"}}
    for name in "abcd":
        ledger.ask(name, one, **pinned)
    cell = {name: ledger.cache.claims[ledger.requests[name].claims[0]].claim.cells[0].cell for name in "abcd"}
    ledger.ask("pair", one | {"VCPU": 2}, **pinned), ledger.ask("later", one, **pinned)
    for name in ("a", next(name for name in "bcd" if cell[name] != cell["a"])):
        ledger.end(name)
    assert ledger.waiting == ["pair", "later"]
    ledger.end(next(name for name in "bcd" if cell[name] == cell["a"]))
    assert ledger.waiting == []


def test_room_in_a_pool_is_held_and_its_release_on_one_node_starts_a_request_on_another():
    pools = [{"name": "pool", "resources": {"DISK_GB": 100}, "aggregates": ["all"]}]
    ledger = QueuedLedger(nodes_of(2, 8, aggregates=["all"]) | {"pools": pools})
    for name in "ab":
        ledger.ask(name, {"VCPU": 1, "DISK_GB": 50}, force=["A"])
    ledger.ask("large", {"VCPU": 4, "DISK_GB": 80}), ledger.ask("small", {"VCPU": 1, "DISK_GB": 40})
    ledger.end("a")
    assert ledger.waiting == ["large", "small"]
    ledger.end("b")
    assert (ledger.node_of("large"), ledger.waiting) == ("B", ["small"])


def test_a_migration_may_use_held_room():
    ledger = full(2, 2)
    ledger.ask("large", 2)
    ledger.end("B0")
    fields = {"instances": ledger.requests["A0"].instances, "move": {"same_shape": True}, "avoid": ["A"]}
    assert ledger.place({"VCPU": 1}, **fields).node_name == "B"


@pytest.mark.parametrize("seed", range(6))
def test_nothing_waits_that_could_start_and_the_first_never_starts_later_than_it_was_told(seed):
    rng, zones = random.Random(seed), [{"name": name, "zone": name} for name in "xy"]
    nodes = [
        {"name": f"n{n}", "resources": {"VCPU": 8, "MEMORY_MB": 16}, "aggregates": ["xy"[n % 2]]} for n in range(9)
    ]
    ledger, apart = QueuedLedger({"nodes": nodes, "aggregates": zones}), group("anti-affinity")
    ledger.quota("blue", VCPU=24)
    ends, promised = {}, {}
    for number in range(100):
        for name in ledger.running - ends.keys():
            assert ledger.now <= promised.get(name, ledger.now) + 1
            ends[name] = ledger.now + ledger.requests[name].terms.time_limit * rng.choice((0.3, 1))
        if len(ledger.cache.line) < 8:
            shape = {"VCPU": rng.choice((1, 2, 4, 8)), "MEMORY_MB": rng.choice((1, 4, 12))}
            fields = {"zone": rng.choice((None, "x", "y")), "group": rng.choice((None, None, None, apart))}
            project = rng.choice(("red", "blue")) if seed % 2 else "red"
            ledger.ask(
                number, shape, rng.choice((1, 1, 3)), limit=rng.choice((10, 100, 1000)), project=project, **fields
            )
        else:
            name = min(ledger.running, key=ends.get)
            ledger.now = max(ledger.now, ends[name])
            ledger.end(name)
        for hold in ledger.cache.holds.values() if seed % 2 == 0 else ():  # a wait for quota may end, and go first
            name = ledger.waiting[0]
            promised[name] = min(hold.start_at, promised.get(name, hold.start_at))
        waiting = ledger.waiting
        ledger.dispatcher.retry_all()
        ledger.settle()
        assert ledger.waiting == waiting
    assert len(ends) > 20


class Gate(Filter):
    """A plug-in with a state of its own, whose `ever` fails for one project."""

    closed = True

    def rules(self, hosts, ask, alive):
        def ever():
            if ask.request.project == "cursed" and not self.closed:
                raise PluginFailed("no")
            return True

        yield Rule("gate", ~hosts.mask_of(["B"] if self.closed or ask.request.project == "cursed" else []), str)
        yield Rule(
            "curse", ~hosts.mask_of(["A"] if ask.request.project == "cursed" and not self.closed else []), str, ever
        )


def test_a_change_in_a_plug_in_is_found_and_its_failure_for_one_request_stops_no_other():
    ledger, gate = QueuedLedger(nodes_of(2, 1)), Gate(None)
    ledger.policy = dataclasses.replace(ledger.policy, filters=[*ledger.policy.filters, gate])
    ledger.ask("firm", 2)
    ledger.ask("cursed", 1, project="cursed"), ledger.ask("plain", 1)
    gate.closed = False
    ledger.dispatcher.retry_all()
    ledger.settle()
    assert ledger.node_of("plain") == "B"


def test_a_hold_that_another_scheduler_has_planned_is_kept():
    ledger = full(4)
    ledger.ask("first", 3), ledger.ask("later", 2)
    ledger.cache.line.cannot_hold[:] = True
    ledger.end("A0", "A1")
    assert ledger.waiting == ["first", "later"]


def test_a_large_batch_is_seldom_planned_again_and_its_room_is_kept_meanwhile():
    ledger = QueuedLedger({"nodes": [{"name": "n{n}", "count": 250, "resources": {"VCPU": 1}}]})
    ledger.ask("early", 1, limit=100), ledger.ask("rest", 1, count=249, limit=10)
    ledger.ask("large", 1, count=250)
    ledger.end("early")
    assert not ledger.ask("endless", 1)
    assert ledger.place_of("large").expected_start == pytest.approx(ledger.now + 100, abs=1)
    ledger.now += 1
    ledger.settle()
    assert ledger.place_of("large").expected_start == pytest.approx(ledger.now + 9, abs=1)
