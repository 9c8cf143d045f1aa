import random

import pytest

from roost.agent.claims.admission import objection
from roost.common.errors import NoValidHost
from tests.sched.fitting.brute_force import can_fit, is_valid
from tests.sched.fitting.random_cases import ledger_of, random_guest, random_node, trials


@pytest.mark.parametrize("seed", range(4))
def test_every_fit_is_valid_and_none_is_missed(seed):
    outcomes = []
    for spec, claims, guest, claim in trials(seed, node_count=12, guest_count=40):
        assert bool(claim) == can_fit(spec, claims, guest), (guest, spec, claims)
        if claim:
            assert is_valid(spec, claims, guest, claim), (guest, claim, spec, claims)
            assert objection(spec, (), claims, claim) is None
        outcomes.append(bool(claim))
    assert 0.1 < sum(outcomes) / len(outcomes) < 0.9


@pytest.mark.parametrize("seed", range(4))
def test_the_same_holds_while_guests_come_and_go(seed):
    chance = random.Random(seed)
    nodes = {spec.id: (spec, claims) for spec, claims in (random_node(chance, f"n{n}") for n in range(4))}
    ledger = ledger_of(nodes.values())
    placed = 0
    for _ in range(150):
        guest = random_guest(chance)
        try:
            claim = ledger.place(guest.resources, extra_specs=guest.extra_specs).decision
        except NoValidHost:
            assert not any(can_fit(spec, claims, guest) for spec, claims in nodes.values()), guest
            _, claims = chance.choice(list(nodes.values()))
            if claims and chance.random() < 0.6:
                ledger.cache.remove(ledger.cache.claims[claims.pop(chance.randrange(len(claims))).id])
        else:
            spec, claims = nodes[claim.node]
            assert is_valid(spec, claims, guest, claim), (guest, claim, spec, claims)
            assert objection(spec, (), claims, claim) is None
            claims.append(claim)
            placed += 1
    assert placed > 20
