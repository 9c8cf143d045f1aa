"""For every node at once, a good pattern at given prices: which instances leave, and what it takes in their place.

A node takes a kind in room that others leave only if those are all smaller. So the moves can always be put in an order
in which each fits when it is made.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roost.sched.ledger.hosts import Mask, Vector
from roost.sched.planner.repacking.model import Counts, NodeTable

MAX_TARGETS = 6
"""How many of the kinds with the highest prices get room made for them."""
MAX_WANTED = 3
"""A node is tried with up to this many more of the wanted shape, and with as many as it could ever take."""
_NOISE = 0.15
_TINY = 1e-9


class Prices(NamedTuple):
    kinds: Vector
    """What room for one instance of each kind is worth."""
    move: float
    goal: float
    """What one more of the wanted shape, or one more empty node, is worth."""


class Patterns(NamedTuple):
    """Each array has a line for each pattern."""

    leaving: Counts
    taking: Counts
    gain: Vector

    def worth(self, prices: Prices) -> Vector:
        worth: Vector = (self.taking - self.leaving) @ prices.kinds + prices.goal * self.gain
        worth -= prices.move * self.leaving.sum(axis=1)
        return worth

    def pick(self, places: Counts) -> "Patterns":
        return Patterns(self.leaving[places], self.taking[places], self.gain[places])


def count_fitting(free: Vector, demand: Vector) -> Vector:
    """How often a demand fits in each node's free amounts."""
    needed = demand > 0
    if not needed.any():
        return np.zeros(len(free))
    found: Vector = np.maximum(free[:, needed] // demand[needed], 0).min(axis=1)
    return found


class PatternFinder:
    def __init__(self, table: NodeTable, demands: Vector, *, empties: bool) -> None:
        self._table, self._demands, self._wanted = table, demands[:-1], demands[-1]
        self._empties = empties
        self._fitting = count_fitting(table.free, self._wanted) * table.takes[:, -1]
        self._rng = np.random.default_rng(0)

    def best(self, prices: Prices) -> Patterns:
        """One for each node. Ties are broken differently each time, so that the programme has some choice."""
        noise = 1 + _NOISE * self._rng.standard_normal(len(prices.kinds)).clip(-2, 2)
        candidates = self._candidates(prices._replace(kinds=(prices.kinds + _TINY) * noise))
        best = next(candidates)[1]
        worth = best.worth(prices)
        for places, other in candidates:
            better = (found := other.worth(prices)) > worth[places] + _TINY
            for ours, theirs in zip((*best, worth), (*other, found), strict=True):
                ours[places[better]] = theirs[better]
        return best

    def _candidates(self, prices: Prices) -> Iterator[tuple[Counts, Patterns]]:
        table, kinds = self._table, len(self._demands)
        everywhere, none = np.arange(len(table.free)), np.zeros_like(table.counts)
        yield everywhere, self._filled(everywhere, none, prices, kinds, self._fitting)
        if (fits := self._fitting.nonzero()[0]).size:
            yield fits, self._filled(fits, none[fits], prices, kinds, self._fitting[fits] - 1)
        if self._empties and (places := table.can_empty.nonzero()[0]).size:
            yield places, Patterns(table.counts[places], none[places], np.ones(len(places)))
        costs = prices.kinds + prices.move
        for kind in np.argsort(-prices.kinds, kind="stable")[:MAX_TARGETS].tolist():
            if prices.kinds[kind] > costs[:kind].min(initial=np.inf):
                yield from self._making_room(kind, self._demands[kind], prices)
        if self._wanted.any():
            yield from self._making_room(kinds, self._wanted, prices)

    def _making_room(self, kind: int, demand: Vector, prices: Prices) -> Iterator[tuple[Counts, Patterns]]:
        table = self._table
        now, most = (
            count_fitting(table.free, demand),
            count_fitting(table.free + table.counts[:, :kind] @ self._demands[:kind], demand),
        )
        spare = (most - now) * table.takes[:, kind]
        is_wanted = kind == len(self._demands)
        tries = [(now + more, spare >= more) for more in range(1, MAX_WANTED + 1 if is_wanted else 2)]
        for count, able in [*tries, (most, is_wanted & (spare > MAX_WANTED))]:
            if (places := able.nonzero()[0]).size:
                leaving = np.zeros_like(table.counts[places])
                lacking = count[places, None] * demand - table.free[places]
                costs = prices.kinds[:kind] + prices.move
                leaving[:, :kind] = _cheapest_cover(lacking, table.counts[places, :kind], self._demands[:kind], costs)
                yield places, self._filled(places, leaving, prices, kind, count[places])

    def _filled(self, places: Counts, leaving: Counts, prices: Prices, kind: int, count: Vector) -> Patterns:
        """Each node takes `count` of one kind, or of the wanted shape, and then whatever is worth most."""
        table, demands = self._table, self._demands
        taking = np.zeros_like(leaving)
        free = table.free[places] + leaving @ demands
        if kind < len(demands):
            taking[:, kind] = count
            free -= count[:, None] * demands[kind]
        else:
            free -= count[:, None] * self._wanted
        left = leaving > 0
        after_all = np.flip(np.logical_or.accumulate(np.flip(left, axis=1), axis=1), axis=1) == 0
        _fill(
            taking,
            free,
            np.minimum(free, table.free[places]),
            table.takes[places, :-1] & ~left,
            after_all,
            demands,
            prices,
        )
        gain = -self._fitting[places]
        if self._wanted.any():
            kept = count_fitting(table.free[places] + (leaving - taking) @ demands, self._wanted)
            gain += kept * table.takes[places, -1]
        return Patterns(leaving, taking, gain)


def _fill(
    taking: Counts, free: Vector, early: Vector, takes: Mask, after_all: Mask, demands: Vector, prices: Prices
) -> None:
    """Add kinds greedily, by worth for the share of the room that they take.

    A kind that comes `after_all` that leave may use `free`. Any other has only `early`, which is free from the start.
    """
    places = np.flatnonzero(takes.any(axis=1))
    while places.size:
        share = np.zeros((len(places), len(demands)))
        for column in range(demands.shape[1]):
            room = np.where(after_all[places], free[places, column, None], early[places, column, None])
            np.maximum(share, demands[:, column] / np.maximum(room, _TINY), out=share)
        score = np.where(takes[places] & (share > 0) & (share <= 1), prices.kinds / np.maximum(share, _TINY), 0)
        kind = score.argmax(axis=1)
        fits = score[np.arange(len(places)), kind] > 0
        count = np.floor(1 / share[fits, kind[fits]] + _TINY)
        places, kind = places[fits], kind[fits]
        taking[places, kind] += count.astype(np.int64)
        free[places] -= (taken := count[:, None] * demands[kind])
        early[places] = np.minimum(free[places], early[places] - taken * ~after_all[places, kind, None])


def _cheapest_cover(lacking: Vector, counts: Counts, demands: Vector, costs: Vector) -> Counts:
    """For each node, cheap instances whose demands add up to what it lacks.

    It takes the best value for money, a kind at a time. At each step it notes what finishing with one kind would cost.
    """
    best, best_cost = counts.copy(), counts @ costs
    chosen, lacking, places = np.zeros_like(counts), np.maximum(lacking, 0), np.arange(len(counts))
    while places.size:
        left, line = counts[places] - chosen[places], np.arange(len(places))
        needed, covered = np.zeros(left.shape), np.zeros(left.shape)
        enough = np.full(left.shape, np.inf)
        for column in range(demands.shape[1]):
            lack = lacking[places, column, None]
            copies = lack / np.maximum(demands[:, column], _TINY)
            np.maximum(needed, np.ceil(copies), out=needed)
            np.minimum(enough, np.floor(copies), out=enough, where=lack > 0)
            covered += np.minimum(demands[:, column], lack) / np.maximum(lack, _TINY)
        totals = np.where(needed <= left, needed * costs, np.inf) + (chosen[places] @ costs)[:, None]
        last = totals.argmin(axis=1)
        better = totals[line, last] < best_cost[places]
        best[places[better]], best_cost[places[better]] = chosen[places[better]], totals[line, last][better]
        best[places[better], last[better]] += needed[line, last][better].astype(np.int64)

        kind = np.where(left > 0, covered / costs, 0).argmax(axis=1)
        count = np.minimum(np.maximum(enough[line, kind], 1), left[line, kind]).astype(np.int64)
        chosen[places, kind] += count
        lacking[places] = np.maximum(lacking[places] - count[:, None] * demands[kind], 0)
        places = places[(count > 0) & lacking[places].any(axis=1) & (chosen[places] @ costs < best_cost[places])]
    return best
