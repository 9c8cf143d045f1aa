"""`roost explain` on the cache: the decision for one instance, with its filter steps and weights. Reserves nothing."""

import dataclasses
import itertools
import random

import numpy as np
from msgspec.structs import replace

from roost.common.errors import OverQuota
from roost.common.insight import Candidate, Forecast, Standing, Victim
from roost.common.names import derive_id
from roost.common.requests import Request
from roost.common.shape.hardware import ignored_specs
from roost.sched.budget import Budget
from roost.sched.claims.quotas import check_priority, check_request, room_in_quota
from roost.sched.decision import refusal
from roost.sched.decision.ignored_hints import ignored_hints
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.fitting.node import Fit, fit
from roost.sched.fleet.nodes import find_node
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.queue.placer import Moment, Placer
from roost.sched.queue.preemption import find_victims
from roost.sched.request import Ask

_EQUAL = 1e-9
"""Weights this close are a tie."""


def trial_ask(policy: Policy, request: Request, now: float) -> Ask:
    """An `Ask` for one new instance. It has its own random generator, so a trial never changes a real decision."""
    instance = derive_id("trial")
    request = replace(request, instances=(instance,), claims=(), move=None)
    return Ask(request, policy.shape_of(request), instance, now, random.Random(0))


def explain_request(
    cache: Cache, policy: Policy, request: Request, now: float, top: int, node: str | None, budget: Budget | None = None
) -> Forecast:
    ask = dataclasses.replace(trial_ask(policy, request, now), budget=budget or Budget())
    answer = replace(forecast(cache, policy, ask, top, node), quota=room_in_quota(cache, ask.request, ask.shape.totals))
    try:
        check_priority(cache, ask.request)
        check_request(cache, ask.request, ask.shape.totals, ask.request.instances)
    except OverQuota as error:
        return replace(answer, fits=False, summary=error.message, over_quota=True)
    return answer if answer.fits else _with_victims(answer, Moment.of(cache, policy, now, ask.chance), ask)


def forecast(cache: Cache, policy: Policy, ask: Ask, top: int, node: str | None) -> Forecast:
    """By the filters and fitting alone, with no thought of quotas or preemption."""
    asked_about = find_node(cache, node) if node else None
    decision = Decision(cache.hosts, policy, ask, policy.candidates(cache.hosts))
    weights = _Weights(decision)
    best = [weights.candidate(*found) for found in itertools.islice(decision.fits(), top)]
    standing = _standing(decision, weights, asked_about, best) if asked_about else None
    ignored = ignored_hints(policy, ask.request)
    if policy.shape is None:  # a request from Nova has its own shape, and its own notes
        ignored += ignored_specs(ask.request.extra_specs)
    if not best:
        why = refusal.explain(decision)
        return Forecast(False, why.summary, why.nodes, why.steps, [], why, standing, ignored)
    nodes, steps = int(np.count_nonzero(decision.among)), tuple(refusal.funnel(decision))
    return Forecast(True, f"it would go to {best[0].node_name}", nodes, steps, best, None, standing, ignored)


def _with_victims(refused: Forecast, moment: Moment, ask: Ask) -> Forecast:
    cache = moment.cache
    cache.hosts.turn.is_over = lambda: False  # a trial cannot be resumed
    if not (room := find_victims(Placer(moment, replace(ask.request, claims=(ask.instance,))))):
        return refused
    victims = [Victim(claim.instance, claim.project, cache.providers[claim.node].name) for claim in room.leavers]
    evicting = f"evicting {len(victims)} preemptible instance{'s' * (len(victims) != 1)}"
    summary = f"it would go to {cache.providers[room.claims[0].node].name}, after {evicting}"
    return replace(refused, fits=True, summary=summary, refusal=None, evictions=len(victims), victims=victims)


class _Weights:
    def __init__(self, decision: Decision) -> None:
        self._rows = decision.rows
        self._shares = dict(decision.shares())
        self._weights = sum(self._shares.values(), np.zeros(len(self._rows)))

    def candidate(self, host: HostState, found: Fit) -> Candidate:
        place = self._rows.searchsorted(host.row)
        return Candidate(
            host.id,
            host.name,
            float(self._weights[place]),
            {name: float(share[place]) for name, share in self._shares.items()},
            {host.cache.providers[key].name: amounts for key, amounts in found.allocations.items()},
            sorted(cpu for cell in found.cells for cpu in cell.pins.values()),
        )

    def rank(self, candidate: Candidate) -> int:
        return 1 + int(np.count_nonzero(self._weights > candidate.weight + _EQUAL))


def _standing(decision: Decision, weights: _Weights, host: HostState, best: list[Candidate]) -> Standing:
    if not decision.among[host.row]:
        return Standing(
            host.id, host.name, "is not one of Nova's hosts" if host.node and host.node.agent else "has no agent"
        )
    found = refusal.why_not(decision, host) or fit(host, dataclasses.replace(decision.ask, budget=Budget()))
    if isinstance(found, str):
        return Standing(host.id, host.name, found)
    candidate = weights.candidate(host, found)
    return Standing(host.id, host.name, _against(candidate, best[0]), weights.rank(candidate), candidate)


def _against(candidate: Candidate, winner: Candidate) -> str:
    if candidate.node == winner.node:
        return "would be chosen"
    if abs(winner.weight - candidate.weight) <= _EQUAL:
        return f"fits, and ties with {winner.node_name}"
    if candidate.weight > winner.weight:
        return f"fits, but {winner.node_name} was drawn by chance from among the best"
    weigher = max(winner.shares, key=lambda name: winner.shares[name] - candidate.shares[name])
    return (
        f"fits, but weighs {candidate.weight:.3f} against {winner.weight:.3f} for {winner.node_name}, "
        f"and loses most on {weigher}"
    )
