"""The agent's side of the claim rules."""

import pytest
from msgspec.structs import replace

from roost.agent.claims.journal import Journal
from roost.agent.claims.tracker import REMEMBER_S, ResourceTracker, Task
from roost.agent.drivers.base import Guest
from roost.common.claims import Claim
from roost.common.orders import Ack, GuestSpec, Order, Outcome, Verb
from roost.common.reports import Grant
from roost.common.resources import DeviceSpec, Inventory, NodeSpec
from tests.rig.ledger import new_id

NODE = NodeSpec(new_id(), "A", {"VCPU": Inventory(4)})


class Bench:
    def __init__(self, path):
        self.path, self.now, self.epoch, self.journal = path, 0.0, 0, None
        self.restart()

    def restart(self):
        if self.journal:
            self.journal.close()
        self.journal, self.epoch = Journal(self.path), self.epoch + 1
        self.tracker = ResourceTracker(self.journal, lambda: self.now)
        return self.tracker.adopt([(NODE, Grant(NODE.id, self.epoch, granted=True))], {})

    def build_order(self, vcpus=1):
        claim = Claim(new_id(), new_id(), NODE.id, {NODE.id: {"VCPU": vcpus}})
        return Order(Verb.BUILD, claim.id, NODE.id, 1, "", self.epoch, self.now + 300, claim, GuestSpec("v"))

    def execute(self, order):
        [result] = self.tracker.accept([order])
        return self.tracker.finish(result, Ack(Outcome.DONE)) if isinstance(result, Task) else result

    @property
    def held(self):
        return {held.claim.id: held.state for held in self.tracker.held_on(NODE.id)}


@pytest.fixture
def agent(tmp_path):
    bench = Bench(tmp_path / "journal.sqlite")
    yield bench
    bench.journal.close()


def test_a_claim_is_journalled_before_its_guest_starts(agent):
    order = agent.build_order()
    [task] = agent.tracker.accept([order])
    assert isinstance(task, Task)
    agent.restart()
    assert agent.held == {order.claim: "claimed"}


def test_a_claim_past_capacity_is_refused_for_good(agent):
    first, second = agent.build_order(3), agent.build_order(2)
    agent.execute(first)
    assert agent.execute(second) == Ack(Outcome.REFUSED, "the node is short of 1 VCPU")
    agent.execute(replace(first, verb=Verb.DROP))
    assert agent.execute(second).outcome == "refused"
    assert agent.held == {}


def test_a_claim_with_no_note_keeps_its_device_whole_through_later_changes(agent):
    def offer(shares):
        device = DeviceSpec("gpu", "gpu", {"PGPU": Inventory(shares)}, address="gpu0")
        agent.tracker.describe(replace(NODE, devices=(device,)))

    def build():
        order = agent.build_order()
        claim = replace(order.decision, allocations={"gpu": {"PGPU": 1}}, devices={"gpu": "gpu0"})
        return agent.execute(replace(order, decision=claim))

    offer(1)
    assert build().outcome == "done"
    for shares in (4, 2):
        offer(shares)
        assert build().reason == f"the device gpu0 was claimed when it had 1 PGPU, and is now offered as {shares}"


def test_a_claim_that_is_held_is_answered_before_deadline_and_epoch(agent):
    held, late = agent.build_order(), agent.build_order()
    agent.execute(held)
    agent.now += 301
    assert "deadline" in agent.execute(late).reason
    agent.restart()
    assert agent.execute(held).outcome == "done"
    assert "epoch" in agent.execute(replace(agent.build_order(), epoch=1)).reason


@pytest.mark.parametrize("later_s", [0, 299, 300 + REMEMBER_S + 1])
def test_a_drop_that_overtakes_its_build_refuses_it(agent, later_s):
    order = agent.build_order()
    assert agent.execute(replace(order, verb=Verb.DROP)).outcome == "done"
    agent.now += later_s
    agent.tracker.snapshots([NODE.id])
    assert agent.execute(order).outcome == "refused"


def test_a_claim_counts_until_the_driver_confirms_that_its_guest_is_gone(agent):
    order = agent.build_order(4)
    agent.execute(order)
    [task] = agent.tracker.accept([replace(order, verb=Verb.DROP)])
    agent.tracker.finish(task, Ack(Outcome.FAILED, "the hypervisor does not answer"))
    assert agent.held == {order.claim: "dropping"}
    assert agent.execute(agent.build_order()).outcome == "refused"

    [unfinished] = agent.restart()
    agent.tracker.finish(unfinished, Ack(Outcome.DONE))
    assert agent.held == {}


def test_a_guest_that_the_driver_does_not_list_frees_nothing(agent):
    order = agent.build_order()
    agent.execute(order)
    agent.tracker.begin_observing()
    agent.tracker.observe({})
    assert [(held.state, held.power) for held in agent.tracker.held_on(NODE.id)] == [("claimed", "missing")]


def test_the_clock_goes_on_from_the_last_snapshot_whatever_the_machine_says(agent):
    agent.now = 500
    agent.tracker.snapshots([NODE.id])
    agent.now = -1e6
    agent.restart()
    assert agent.tracker.stamp == 500


def test_a_guest_that_arrives_and_vanishes_is_missing_even_while_it_is_still_awaited(agent):
    order = replace(agent.build_order(), verb=Verb.RECEIVE, live=True)
    agent.execute(order)
    awaited, arrived = Guest(order.decision, running=False, awaited=True), Guest(order.decision, running=True)
    powers = []
    for guest in (awaited, arrived, awaited):
        agent.tracker.begin_observing()
        agent.tracker.observe({NODE.id: [guest]})
        powers += [held.power for held in agent.tracker.held_on(NODE.id)]
    assert powers == ["none", "running", "missing"]
