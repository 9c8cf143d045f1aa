"""One agent in one thread, on a clock that the test winds, against the scheduler's real rules."""

import itertools
import logging
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from roost.agent.agent import Agent
from roost.agent.claims.journal import Journal
from roost.agent.claims.tracker import ResourceTracker, Task
from roost.agent.drivers.base import Driver, DriverError, Guest, RequestError
from roost.agent.reporter import NODES_PER_TURN, Reporter
from roost.agent.tasks.failed_builds import FORGET_S
from roost.common.claims import Claim
from roost.common.errors import Busy, Unavailable
from roost.common.guests import GuestStatus
from roost.common.names import derive_id
from roost.common.orders import GuestSpec, Order, Verb
from roost.common.resources import DeviceSpec, Inventory, NodeSpec
from roost.sched.claims import reports
from roost.sched.fleet.registration import register_nodes
from roost.sched.ledger.cache import Cache
from tests.rig.ledger import new_id

INTERVAL_S, POLL_S = 60, 10


def nodes(count):
    return [NodeSpec(derive_id(str(n)), f"cn-{n}", {"VCPU": Inventory(8)}) for n in range(count)]


class Faults:
    """An operation whose name is in `failing` raises."""

    error = Unavailable
    failing = ()

    def attempt(self, name):
        if name in self.failing:
            raise self.error(f"{name} is out of order")


class Rack(Faults, Driver):
    error = DriverError

    def __init__(self, specs):
        self.specs, self.running, self.looks = specs, {}, 0

    def nodes(self):
        self.looks += 1
        self.attempt("nodes")
        return self.specs

    def guests(self):
        self.attempt("guests")
        return list(self.running.values())

    def metrics(self):
        self.attempt("metrics")
        return {self.specs[0].id: {"watts": 200}} if self.specs else {}

    def create(self, claim, guest, **_):
        self.attempt("create")
        self.running[claim.id] = Guest(claim, True)

    def destroy(self, claim, **_):
        self.running.pop(claim.id, None)


class Disk(Faults, Journal):
    def write(self, **changes):
        self.attempt("write")
        super().write(**changes)


class World(Faults):
    """It stands in for the clients of the scheduler and the conductor."""

    def __init__(self, count):
        self.now, self.cache, self.reports, self.calls_left = 0.0, Cache(), [], float("inf")
        self.while_sleeping = lambda seconds: None
        self.rack, self.disk = Rack(nodes(count)), Disk(None)
        self.start()

    def start(self):
        tracker = ResourceTracker(self.disk, lambda: self.now)
        self.agent = Agent(
            "a", tracker, self.rack, self, self, INTERVAL_S, self.perform, clock=lambda: self.now, sleep=self.sleep
        )
        self.reporter = Reporter(self.agent, lambda: self.now, random.Random(0))

    def sleep(self, seconds):
        self.while_sleeping(seconds)

    def run(self, seconds):
        end = self.now + seconds
        while self.now <= end:
            self.reporter.turn(POLL_S)
            self.agent.send_usages()
            self.now += max(self.reporter.pause_s, 0.001)
        return self

    def order(self, verb, claim):
        epoch = self.agent.tracker.epochs[claim.node]
        order = Order(verb, claim.id, claim.node, epoch=epoch, deadline=1e6, decision=claim, guest=GuestSpec("v"))
        return self.agent.accept([order])[0]

    def perform(self, task):
        return self.agent.perform(task) if isinstance(task, Task) else task

    def build(self):
        key = self.rack.specs[0].id
        claim = Claim(new_id(), new_id(), key, {key: {"VCPU": 1}})
        return claim, self.perform(self.order(Verb.BUILD, claim)).outcome

    def heard(self, since=0):
        return Counter(s.spec.name for at, report in self.reports if at >= since for s in report.snapshots)

    def register_nodes(self, context, registration):
        self.calls_left -= 1
        if self.calls_left < 0:
            raise Unavailable("no answer")
        return register_nodes(self.cache, registration, self.now)

    def update_resource_stats(self, report):
        self.attempt("report")
        self.reports.append((self.now, report))
        for snapshot in report.snapshots[:5]:  # enough for every test that reads the ledger
            reports.apply_snapshot(self.cache, report, snapshot, self.now)

    def usage_claim(self, usages):
        for usage in usages:
            reports.apply_usage(self.cache, usage)

    usage_update = usage_drop = usage_claim

    def get_drop_orders(self, context, nodes):
        if "drops" in self.failing:
            raise Busy("an evacuation is under way")
        return []


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG)
    return caplog


def test_a_large_fleet_reports_in_a_steady_trickle():
    world = World(NODES_PER_TURN + 1000).run(1)
    assert world.reporter.caught_up
    assert set(world.heard().values()) == {1}
    world.run(4 * INTERVAL_S)
    later = [at for at, _ in world.reports if at > 1]
    assert min(b - a for a, b in itertools.pairwise(later)) > 2
    for name in ("cn-0", f"cn-{NODES_PER_TURN + 999}"):
        times = [at for at, report in world.reports if any(s.spec.name == name for s in report.snapshots)]
        assert times[1] < 2 * INTERVAL_S
        assert all(0.8 * INTERVAL_S < b - a < 1.2 * INTERVAL_S for a, b in itertools.pairwise(times[1:]))


def test_an_idle_agent_reports_once_an_interval_and_logs_nothing(log):
    world = World(1).run(10 * INTERVAL_S)
    assert 11 <= len(world.reports) <= 12
    assert world.rack.looks <= 62
    assert log.messages == []


def test_a_change_is_reported_at_the_next_look():
    world = World(3).run(1)
    world.rack.specs = [*world.rack.specs[:2], replace(world.rack.specs[2], traits=("CUSTOM_NEW",))]
    assert world.run(POLL_S).heard(since=1) == {"cn-2": 1}


def test_hurrying_reports_every_node_at_once():
    world = World(600).run(1)
    world.reporter.hurry()
    assert len(world.run(0).heard(since=1)) == 600


@pytest.mark.parametrize("operation", ["nodes", "guests"])
def test_a_failing_driver_leaves_nodes_and_claims_as_they_are(log, operation):
    world = World(3).run(1)
    claim, _ = world.build()
    log.clear()
    world.rack.failing, looks = [operation], world.rack.looks
    world.run(10 * INTERVAL_S)
    assert (len(world.cache.nodes), list(world.cache.claims), world.heard(since=1)) == (3, [claim.id], {})
    [line] = log.messages
    assert "nodes are stale" in line
    assert f"{operation} is out of order" in line
    assert world.rack.looks - looks < 70
    world.rack.failing = []
    assert world.run(POLL_S).heard(since=1) == {"cn-0": 1, "cn-1": 1, "cn-2": 1}
    assert (list(world.cache.claims), len(log.messages)) == ([claim.id], 2)


def test_failing_metrics_keep_no_node_from_reporting():
    world = World(1).run(1)
    world.rack.failing = ["metrics"]
    world.run(INTERVAL_S + POLL_S)
    assert [report.snapshots[0].metrics for _, report in world.reports] == [{"watts": 200}, {}]


def test_failed_builds_are_counted_until_one_succeeds():
    world, counts = World(1).run(1), []
    for failing in (["create"], ["create"], []):
        world.rack.failing = failing
        world.build()
        counts.append(world.run(0).reports[-1][1].snapshots[0].metrics.get("failed_builds"))
    assert counts == [1, 2, None]


def test_a_failed_build_lapses_and_a_fault_of_the_request_never_counts():
    world = World(1).run(1)
    world.rack.failing = ["create"]
    world.build()
    world.rack.error = RequestError
    world.build()
    counts = [world.run(s).reports[-1][1].snapshots[0].metrics.get("failed_builds") for s in (0, FORGET_S + INTERVAL_S)]
    assert counts == [1, None]


@pytest.mark.parametrize("answer", [GuestStatus(("10.0.0.1\n",)), None])
def test_a_bad_status_fails_neither_the_build_nor_the_reports(answer):
    world = World(1).run(1)
    world.rack.status_of = lambda claims: {claim.id: answer for claim in claims}
    world.build()
    world.run(INTERVAL_S + POLL_S)
    assert [(held.power, held.status) for held in world.reports[-1][1].snapshots[0].held] == [("running", None)]


def test_a_container_that_ends_at_once_is_built_and_stopped():
    world = World(1).run(1)
    world.rack.status_of = lambda claims: {claim.id: GuestStatus(exit_code=3) for claim in claims}
    claim, outcome = world.build()
    [held] = world.agent.tracker.held_on(claim.node)
    assert (outcome, held.power, held.status.exit_code) == ("done", "stopped", 3)


def test_nodes_come_and_go_with_their_claims():
    world = World(2).run(1)
    claim, _ = world.build()
    everything, world.rack.specs = world.rack.specs, nodes(3)[1:]
    assert set(world.run(2 * INTERVAL_S).heard(since=1)) == {"cn-1", "cn-2"}
    assert (world.order(Verb.DROP, claim).outcome, list(world.cache.claims)) == ("pending", [claim.id])
    world.rack.specs = everything
    world.run(POLL_S)
    assert (world.cache.nodes[claim.node].epoch, world.cache.claims[claim.id].epoch) == (2, 2)


def test_a_registration_that_is_cut_short_keeps_its_grants_and_its_reports(log):
    world = World(600)
    world.calls_left = 1
    assert len(world.run(2 * INTERVAL_S).heard(since=INTERVAL_S)) == 500
    assert (world.reporter.caught_up, len(log.messages)) == (False, 1)
    world.calls_left = 1
    assert len(world.run(2).heard()) == 600
    assert {node.epoch for node in world.cache.nodes.values()} == {1}


def test_a_change_outlasts_an_outage_of_the_scheduler(log):
    world = World(1).run(1)
    world.failing, world.rack.specs = ["report"], [replace(world.rack.specs[0], name="renamed")]
    world.run(2 * POLL_S)
    world.failing = []
    assert (world.run(2).heard(since=1), len(log.messages)) == ({"renamed": 1}, 2)


def test_a_fenced_node_waits_for_its_drop_orders_and_the_others_do_not():
    world = World(2).run(1)
    world.cache.put(replace(world.cache.nodes[world.rack.specs[0].id], fenced=True))
    world.failing = ["drops"]
    world.start()
    assert set(world.run(2 * INTERVAL_S).heard(since=1)) == {"cn-1"}
    assert world.build()[1] == "pending"
    world.failing = []
    assert world.run(2).heard(since=1)["cn-0"] == 1
    assert world.build()[1] == "done"


def test_a_journal_that_cannot_be_written_loses_and_leaks_nothing(log):
    world = World(1).run(1)
    old, _ = world.build()
    dropping = world.order(Verb.DROP, old)
    log.clear()
    world.disk.failing = ["write"]
    new, outcome = world.build()
    assert (outcome, world.perform(dropping).outcome) == ("pending", "pending")
    world.run(3 * INTERVAL_S)
    assert (world.rack.running, list(world.cache.claims), world.heard(since=1)) == ({}, [old.id], {})
    [line] = log.messages
    assert "the journal is unavailable" in line
    world.disk.failing = []
    assert [world.perform(world.order(*each)).outcome for each in ((Verb.DROP, old), (Verb.BUILD, new))] == ["done"] * 2
    world.run(POLL_S)
    assert list(world.cache.claims) == list(world.rack.running) == [new.id]


def test_a_burst_of_builds_is_told_in_few_casts_and_the_last_at_once():
    world, casts = World(100).run(1), []
    claims = [Claim(new_id(), new_id(), spec.id, {spec.id: {"VCPU": 1}}) for spec in world.rack.specs]
    tasks = [world.order(Verb.BUILD, claim) for claim in claims]
    world.usage_claim = world.usage_update = casts.append

    def finish_tasks(seconds):
        for _ in range(min(round(seconds * 1000), len(tasks))):
            world.perform(tasks.pop())

    world.while_sleeping = finish_tasks
    world.perform(tasks.pop())
    while world.agent.send_usages():
        pass
    assert [len(cast) for cast in casts] == [1, 99]


def test_nodes_with_many_devices_are_reported_fewer_to_a_message():
    def devices(node):
        return tuple(DeviceSpec(new_id(), f"{node.name}-{n}", {"PGPU": Inventory(1)}) for n in range(50))

    world = World(25)
    world.rack.specs = [replace(node, devices=devices(node)) for node in world.rack.specs]
    assert [len(report.snapshots) for _, report in world.run(0).reports] == [10, 10, 5]
