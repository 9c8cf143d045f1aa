"""Agents' reports in any order, registration, and when a reservation lapses."""

import itertools
import random

import pytest
from msgspec.structs import replace

from roost.common.claims import Claim, ClaimState
from roost.common.reports import Applicant, ClaimStatus, Registration, Report, Snapshot, Usage
from roost.common.resources import Inventory, NodeSpec, Writer
from roost.sched.claims import reports
from roost.sched.fleet import registration
from tests.rig.ledger import Ledger, new_id


class Reporter:
    """Plays the agent of node A."""

    def __init__(self):
        self.ledger = Ledger({"nodes": [{"name": "A", "resources": {"VCPU": 100}}]})
        self.cache = self.ledger.cache
        self.spec = NodeSpec(self.ledger.host("A").id, "A", {"VCPU": Inventory(100)})
        self.epoch, self._seq = 1, itertools.count(2)

    def usage(self, claim, state):
        held = ClaimStatus(claim, state) if state else None
        usage = Usage(self.spec.id, self.epoch, next(self._seq), claim.id, held)
        return lambda: reports.apply_usage(self.cache, usage)

    def snapshot(self, held=(), stamp=0):
        snapshot = Snapshot(self.spec, self.epoch, next(self._seq), tuple(held))
        return lambda: reports.apply_snapshot(self.cache, Report("a", new_id(), 60, stamp, ()), snapshot, 1.0)

    def register(self, after, name="A", key=None):
        applicant = Applicant(key or self.spec.id, name, after)
        return registration.register_nodes(self.cache, Registration("a", 60, (applicant,)), 1.0)[0]

    @property
    def states(self):
        return {key: holding.state for key, holding in self.cache.claims.items()}


@pytest.mark.parametrize("seed", range(100))
def test_any_order_of_delivery_ends_in_the_journals_state(seed):
    chance, agent, journal, messages = random.Random(seed), Reporter(), {}, []
    for _ in range(25):
        if chance.random() < 0.2:
            messages.append(agent.snapshot(journal.values()))
            continue
        if not journal or chance.random() < 0.4:
            claim, state = agent.ledger.place({"VCPU": 1}).decision, ClaimState.CLAIMED
        else:
            held = chance.choice(list(journal.values()))
            claim, state = held.claim, ClaimState.DROPPING if held.state is ClaimState.CLAIMED else None
        journal = {key: held for key, held in journal.items() if key != claim.id}
        journal |= {claim.id: ClaimStatus(claim, state)} if state else {}
        messages.append(agent.usage(claim, state))
    messages += chance.sample(messages, 10)
    chance.shuffle(messages)
    for deliver in messages:
        deliver()

    # A snapshot may overtake both the claim and its drop, which leaves the reservation to lapse.
    assert {k: s for k, s in agent.states.items() if s != "reserved"} == {k: h.state for k, h in journal.items()}
    agent.snapshot(journal.values(), stamp=301)()
    assert agent.states == {key: held.state for key, held in journal.items()}
    assert agent.ledger.host("A").used("VCPU") == len(journal)
    assert not agent.cache.tombstones


def test_a_reservation_lapses_only_on_a_snapshot_past_its_deadline():
    agent = Reporter()
    reserved = agent.ledger.place({"VCPU": 1})
    agent.snapshot(stamp=reserved.deadline)()
    assert agent.states == {reserved.claim: "reserved"}
    agent.snapshot(stamp=reserved.deadline + 0.001)()
    assert agent.states == {}


def test_a_new_epoch_rejects_old_casts_and_frees_old_reservations():
    agent = Reporter()
    kept, lost = (agent.ledger.place({"VCPU": 1}).decision for _ in range(2))
    late = agent.usage(kept, None)
    agent.epoch = agent.register(after=1).epoch
    late()
    assert len(agent.states) == 2
    agent.snapshot([ClaimStatus(kept)])()
    assert agent.states == {kept.id: "claimed"}
    assert lost.id not in agent.states


def test_a_late_registration_takes_nothing_from_a_newer_one():
    agent = Reporter()
    assert (agent.register(after=1).granted, agent.register(after=2).granted) == (True, True)
    late = agent.register(after=1)
    assert (late.granted, late.epoch) == (False, 3)


def test_a_name_belongs_to_one_node():
    agent = Reporter()
    assert agent.spec.id in agent.register(after=0, key=new_id()).refusal


def test_a_snapshot_leaves_what_others_wrote():
    agent = Reporter()
    provider = agent.ledger.host("A").provider
    theirs = {"DISK_GB": Inventory(5, writer=Writer.API)}
    traits = {"CUSTOM_THEIRS": Writer.API, "CUSTOM_OURS": Writer.AGENT}
    agent.cache.put(replace(provider, inventories=provider.inventories | theirs, traits=traits))
    agent.spec = replace(agent.spec, inventories={"MEMORY_MB": Inventory(64)})
    agent.snapshot()()
    provider = agent.ledger.host("A").provider
    assert (set(provider.inventories), set(provider.traits)) == ({"MEMORY_MB", "DISK_GB"}, {"CUSTOM_THEIRS"})


def test_a_restored_ledger_counts_the_guests_that_it_does_not_know():
    agent = Reporter()
    agent.spec, agent.epoch = replace(agent.spec, id=new_id(), name="B"), 7
    given_out_again = agent.ledger.place({"VCPU": 2})
    running = Claim(given_out_again.claim, new_id(), agent.spec.id, {agent.spec.id: {"VCPU": 2}})
    agent.snapshot([ClaimStatus(running)])()
    assert [agent.ledger.host(name).used("VCPU") for name in "AB"] == [2, 2]
