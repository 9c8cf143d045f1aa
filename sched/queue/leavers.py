"""Which claims could leave a node, in what order, and on which nodes that makes room soonest.

Vectors give a rough score to every node, and only the best few are worked out claim by claim.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from roost.common.claims import Claim
from roost.common.resources import Amounts, Writer
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Vector

SPARE_NODES = 4
"""How many nodes are worked out beyond one for each instance, since the score is rough."""
_NEVER = 1e15


class Leavers(NamedTuple):
    """Which claims are taken to leave."""

    timed: bool = False
    preemptible: bool = False
    others: bool = False

    def leaves_at(self, claim: Claim) -> float:
        return 0 if self.preemptible and claim.terms.preemptible else claim.terms.ends_at

    def rank(self, claim: Claim) -> tuple[float, float, str]:
        """The soonest to leave comes first. Victims go by lowest priority, and then by least time run."""
        return self.leaves_at(claim) if self.timed else claim.terms.priority, -claim.terms.since, claim.id

    def nodes(self, hosts: Hosts) -> Mask:
        """The nodes that have any."""

        def has_any(host: HostState) -> bool:
            return bool(host.claims if self.others else self._unordered(host))

        return hosts.where(("has", self), has_any, Follows.CLAIMS)

    def on(self, host: HostState) -> list[Claim]:
        """In the order in which they leave. Victims that are being evicted already come first."""
        cache = host.cache
        if self.others:
            return sorted((each.claim for each in host.claims if each.writer is Writer.AGENT), key=self.leaves_at)
        claims = self._unordered(host)
        if self.timed:
            return sorted(claims, key=self.leaves_at)
        claims = [c for c in claims if c.id not in cache.evictions or not cache.evictions[c.id].abandoned]
        return sorted(claims, key=lambda c: (c.id not in cache.evictions, self.rank(c)))

    def amounts(self, hosts: Hosts, name: str) -> Vector | float:
        """How much of a resource class the timed and preemptible leavers hold on each node itself."""
        cache = hosts.cache
        present = Leavers(self.timed and bool(cache.timed), self.preemptible and bool(cache.preemptible))
        if not any(present):
            return 0.0
        return hosts.column_of_class(f"held by {present}", name, present.amount_on_node, follows=Follows.CLAIMS)

    def amount_on_node(self, host: HostState, name: str) -> int:
        """A claim can outlast its inventory, and then its leaving frees nothing of that class."""
        return sum(amount_on(host, claim, name) for claim in self._unordered(host)) if host.capacity(name) else 0

    def _unordered(self, host: HostState) -> Collection[Claim]:
        timed = host.cache.timed.get(host.id, {}) if self.timed else {}
        preemptible = host.cache.preemptible.get(host.id) if self.preemptible else None
        return (timed | preemptible if preemptible else timed).values()


VICTIMS = Leavers(preemptible=True)


class Vacancy(NamedTuple):
    """Room for one more instance on a node, by amounts alone."""

    host: HostState
    leavers: list[Claim]
    needed: int
    """How many of the first `leavers` must go."""
    shortfall: float
    """How far it would be from fitting once all of them had gone, in instances, summed over the classes."""


def amount_on(host: HostState, claim: Claim, name: str) -> int:
    return _amounts_on(host, claim).get(name, 0)


def _amounts_on(host: HostState, claim: Claim) -> Amounts:
    if len(claim.allocations) == 1 and host.id in claim.allocations:
        return claim.allocations[host.id]
    tree, total = host.cache.trees[host.id], Counter[str]()
    for key, amounts in claim.allocations.items():
        total.update(amounts if key in tree else ())
    return total


def vacancies_on(
    host: HostState, amounts: Amounts, leavers: list[Claim], most: int, kept: Mapping[str, int] = {}
) -> Iterator[Vacancy]:
    """`kept` is what must stay free there."""
    lacking, gone = {}, 0
    for name, amount in amounts.items():
        capacity = host.capacity(name)
        lacking[name], most = host.used(name) + kept.get(name, 0) - capacity, min(most, capacity // amount)
    for _ in range(most):
        for name, amount in amounts.items():
            lacking[name] += amount
        while (is_short := max(lacking.values(), default=0) > 0) and gone < len(leavers):
            freed, gone = _amounts_on(host, leavers[gone]), gone + 1
            for name in amounts:
                lacking[name] -= freed.get(name, 0)
        shortfall = sum(max(0, lacking[name]) / amount for name, amount in amounts.items()) if is_short else 0
        yield Vacancy(host, leavers, gone, shortfall)


def likeliest_nodes(hosts: Hosts, among: Mask, amounts: Amounts, leavers: Leavers, count: int) -> list[HostState]:
    """The nodes where `count` instances are likely to get room first, or with the least disturbance."""
    rows = among.nonzero()[0]
    if len(rows) > count + SPARE_NODES:
        scores = _scores(hosts, amounts, leavers).take(rows)
        best = np.argpartition(scores, min(2 * count + SPARE_NODES, len(rows) - 1))[: 2 * count + SPARE_NODES]
        best = best.take(np.lexsort((best, scores.take(best))))
        # Nodes that tie with the last that is needed are kept, so that a hold can leave free nodes to others.
        last = scores[best[count - 1]]
        ties = int(scores.take(best).searchsorted(last, "right")) if hosts.cache.timed and last < _NEVER else 0
        rows = rows.take(best[: max(count + SPARE_NODES, ties)])
    return [hosts.at(row) for row in rows.tolist()]


def _scores(hosts: Hosts, amounts: Amounts, leavers: Leavers) -> Vector:
    """With time limits, a node's room is taken to come free evenly between its first and its last."""
    at_once = Leavers(preemptible=leavers.preemptible and leavers.timed)
    timed = leavers.timed and bool(hosts.cache.timed)
    short_now, short_later = np.zeros(hosts.size), np.zeros(hosts.size)
    for name, amount in amounts.items():
        lacking = amount - hosts.free(name)
        short_now += np.maximum(lacking - at_once.amounts(hosts, name), 0) / amount
        if timed or not leavers.timed:
            short_later += np.maximum(lacking - leavers.amounts(hosts, name), 0) / amount
    if not timed:
        return short_now + _NEVER * (short_later > 0)
    first, last = hosts.column("time limits", _first_and_last_end, np.dtype((np.float64, (2,))), Follows.CLAIMS).T
    when = (first + (last - first) * np.minimum(short_now / max(len(amounts), 1), 1)) * (short_now > 0)
    return np.where(short_later > 0, _NEVER * (1 + short_later), when)


def _first_and_last_end(host: HostState) -> tuple[float, float]:
    ends = [claim.terms.ends_at for claim in host.cache.timed.members(host.id)]
    return (min(ends), max(ends)) if ends else (0, 0)


def opens_at(vacancy: Vacancy, leavers: Leavers) -> float:
    """0 if the vacancy is free now."""
    if vacancy.shortfall:
        return math.inf
    return leavers.leaves_at(vacancy.leavers[vacancy.needed - 1]) if vacancy.needed else 0
