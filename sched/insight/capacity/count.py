"""Counts how many more instances of a request would be placed, if they were requested one after another.

Placing them all takes a decision each, which is minutes for a large, empty fleet. So where the order of placing cannot
matter, each node is counted alone, and equivalent nodes are counted once. The order matters if a rule has no `room`
(affinity, failure domains, plug-ins), or if nodes compete for pools unevenly. Then the real decision runs repeatedly
on a copy of the cache, up to a bound.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import numpy as np

from roost.common.insight import Bottleneck, Headroom
from roost.common.requests import Explanation, Request
from roost.sched.budget import Budget
from roost.sched.decision import refusal
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.fitting.equivalence import equivalence_key, names_trees_or_aggregates
from roost.sched.fitting.node import Fit
from roost.sched.insight.capacity import per_node
from roost.sched.insight.capacity.per_node import Count
from roost.sched.insight.capacity.pools import PoolTotals, with_pools
from roost.sched.insight.explain import trial_ask
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.clone import clone_cache
from roost.sched.ledger.columns import Interrupted
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.request import Ask

MAX_TRIALS = 100_000
"""How many instances may be fitted or placed one by one."""
BOTTLENECKS = 10
_PAUSES_PER_SLICE = 8

T = TypeVar("T")
_Decided = tuple[Decision, tuple[HostState, Fit] | None]


class CapacityCount:
    """Iterate over `count`, which yields often. If it is abandoned early, `result` is a valid lower bound."""

    def __init__(self, policy: Policy, request: Request, now: float, max_trials: int = MAX_TRIALS) -> None:
        self._policy = policy.with_instant_builds()
        self._ask = trial_ask(policy, request, now)
        self._trials_left = max_trials
        self._alike: dict[tuple[bytes, float], Count] = {}
        self._pool_totals: PoolTotals | None = None
        self._fits = 0
        self._stops: Counter[str] | None = None
        """None until the count is complete."""
        self._refusal: Explanation | None = None

    def count(self, cache: Cache) -> Iterator[None]:
        decision, found = yield from self._decide(cache)
        if found is None:
            self._refusal = yield from _in_slices(
                cache, lambda: refusal.explain(self._first_fit(cache, decision.ask)[0])
            )
            self._stops = Counter()
            return
        self._fits = 1
        pool_totals = PoolTotals(cache, self._ask.shape)
        if pool_totals.is_simple and self._rules_are_local(decision):
            self._pool_totals = pool_totals
            complete = yield from self._node_by_node(decision, pool_totals)
            if not complete:
                return
            if pool_totals.is_exact:
                self._stops = pool_totals.stops
                return
        yield from self._one_by_one(cache)

    def result(self) -> Headroom:
        if self._refusal:
            last = next((step.rule for step in self._refusal.steps if not step.left), None)
            return Headroom(0, not self._refusal.gave_up, last if self._refusal.nodes else None, [], self._refusal)
        fits = max(self._fits, self._pool_totals.total if self._pool_totals else 0)
        stops = [Bottleneck(*each) for each in (self._stops or Counter()).most_common(BOTTLENECKS)]
        return Headroom(fits, self._stops is not None, stops[0].what if stops else None, stops, None)

    def _decide(self, cache: Cache) -> Generator[None, None, _Decided]:
        ask = dataclasses.replace(self._ask, budget=Budget())
        ask.budget.resumable = True
        return _in_slices(cache, lambda: self._first_fit(cache, ask))

    def _first_fit(self, cache: Cache, ask: Ask) -> _Decided:
        decision = Decision(cache.hosts, self._policy, ask, self._policy.candidates(cache.hosts))
        return decision, next(decision.fits(), None)

    def _rules_are_local(self, decision: Decision) -> bool:
        return not names_trees_or_aggregates(self._ask.shape) and all(
            rule.room or not rule.ever for rule in decision.rules
        )

    def _node_by_node(self, decision: Decision, pool_totals: PoolTotals) -> Generator[None, None, bool]:
        """Count each node alone. Returns False if the trials ran out."""
        hosts, shape, rows = decision.hosts, self._ask.shape, decision.rows
        rooms = {r.name: np.broadcast_to(r.room(), hosts.size)[rows] for r in decision.rules if r.room}
        limits = {name: room.tolist() for name, room in rooms.items() if np.isfinite(room).any()}
        for place, host in enumerate([hosts.at(row) for row in rows.tolist()]):
            yield
            if hosts.by_id.get(host.id) is not host:  # the node was removed while this generator was paused
                continue
            pools = pool_totals.pools_of(host)
            if per_node.can_divide(host, shape):
                count = per_node.by_division(host, shape, pools)
            else:
                count = yield from self._fill(host, min((room[place] for room in limits.values()), default=np.inf))
            for name, room in limits.items():
                count = count.limited(name, room[place])
            if count.total:
                pool_totals.add(host, pools, count)
            if self._trials_left <= 0:
                return False
        return True

    def _fill(self, host: HostState, most: float) -> Generator[None, None, Count]:
        key = equivalence_key(host, [*host.tree, *host.pools], empty=False), most
        if key not in self._alike:
            for count in per_node.by_fitting(host, self._ask, most):
                self._alike[key] = count
                self._trials_left -= 1
                if self._trials_left <= 0:
                    break
                yield
        return self._alike[key]

    def _one_by_one(self, cache: Cache) -> Iterator[None]:
        copy = yield from clone_cache(cache)
        self._policy = self._policy.for_a_copy()
        used: set[int] = set()
        for number in range(1, self._trials_left + 1):
            decision, found = yield from self._decide(copy)
            if found is None:
                self._stops = _stops(decision, used)
                return
            per_node.occupy(*found, self._ask, number)
            used.add(found[0].row)
            self._fits = number
            yield


def without_preemptible(cache: Cache) -> Generator[None, None, Cache]:
    """A copy of the cache in which every preemptible instance has gone."""
    copy = yield from clone_cache(cache)
    for key in [key for claims in copy.preemptible.values() for key in claims]:
        copy.apply(ClaimRecord, key, None)
        yield
    return copy


def _in_slices(cache: Cache, work: Callable[[], T]) -> Generator[None, None, T]:
    """Run `work` again and again until it is not interrupted. Each run fills a little more of its columns."""
    turn = cache.hosts.turn
    while True:
        pauses, before = itertools.count(), turn.is_over
        turn.is_over = lambda: next(pauses) >= _PAUSES_PER_SLICE  # noqa: B023
        try:
            return work()
        except Interrupted:
            pass
        finally:
            turn.is_over = before
        yield


def _stops(decision: Decision, rows: set[int]) -> Counter[str]:
    """For the nodes that took instances, count what keeps each from taking one more."""
    stops = Counter(f"fit: {why}" for row, why in decision.unfit.items() if row in rows)
    for rule in decision.rules:
        failing = (decision.hosts.at(row) for row in rows if not rule.passes[row])
        stops.update(with_pools(rule.name, host.pools) for host in failing)
    return stops
