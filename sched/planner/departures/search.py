"""Tries every assignment of a few batches to nodes, by branch and bound, with the real fitting."""

import itertools
from collections.abc import Sequence

from roost.common.claims import Claim
from roost.sched.planner.departures.batches import Batch, LeavingInstances, Placed
from roost.sched.planner.rehearsal import Resident

MAX_BATCHES = 24
MAX_REORDERED = 4
"""Fitting takes cells and devices in order of arrival, so up to this many on one node are tried in every order."""
_STRANDED = 2**31


class AssignmentSearch:
    def __init__(self, leaving: LeavingInstances, best: Placed, least: int, steps: int) -> None:
        """It stops at `least` stranded instances, or after `steps` tries of one instance on one node."""
        self._leaving, self._rehearsal, self._cache = leaving, leaving.rehearsal, leaving.rehearsal.cache
        self.best, self._least, self._steps = best, least, steps
        self.is_exhaustive = not any(map(_has_other_layouts, leaving.batches))

    def run(self) -> None:
        possible = []
        for batch in self._leaving.batches:
            with self._cache.trial():
                if len(batch) > 1 or batch in self.best or self._leaving.place_anywhere(batch):
                    possible.append(batch)
        if len(possible) > MAX_BATCHES:
            self.is_exhaustive = False
        else:
            self._search(possible, {}, len(self._leaving.batches) - len(possible), {})

    def _is_beaten(self, lost: int) -> bool:
        return max(lost, self._least) >= self._leaving.count_left(self.best)

    def _search(self, rest: Sequence[Batch], placed: Placed, lost: int, floors: dict[object, int]) -> None:
        """Instances that are alike take rows in rising order: `floors` has the last that each kind took."""
        if self._is_beaten(lost):
            return
        if not rest:
            self.best = placed
            return
        batch, equivalence_key = rest[0], rest[0][0].equivalence_key
        for row in self._rows(batch, placed, floors.get(equivalence_key, 0)):
            if self._steps <= 0:
                self.is_exhaustive = False
                return
            with self._cache.trial():
                if extended := self._extended(placed, batch, row):
                    self._search(rest[1:], extended, lost, floors | {equivalence_key: row})
            if self._is_beaten(lost):
                return
        self._search(rest[1:], placed, lost + len(batch), floors | {equivalence_key: _STRANDED})

    def _rows(self, batch: Batch, placed: Placed, floor: int) -> list[int]:
        """The nodes that pass the filters, or that may if their new instances come in another order."""
        self._steps -= 1
        with self._rehearsal.deciding(batch[0], self._leaving.among, batch) as decision:
            rows = set(decision.rows.tolist())
        rows |= {self._leaving.row_of(claims) for claims in placed.values() if any(map(_has_choices, claims))}
        return sorted(row for row in rows if row >= floor)

    def _extended(self, placed: Placed, batch: Batch, row: int) -> Placed | None:
        self._steps -= len(batch)
        if claims := self._leaving.place(batch, row):
            self.is_exhaustive &= not any(map(self._chose_pool, batch, claims))
            return placed | {batch: claims}
        earlier = [each for each, claims in placed.items() if self._leaving.row_of(claims) == row]
        if not any(_has_choices(claim) for each in earlier for claim in placed[each]):
            return None
        demand = batch[0].demand
        if demand and (self._rehearsal.free(list(demand))[row] < list(demand.values())).any():
            return None
        if len(earlier) >= MAX_REORDERED:
            self.is_exhaustive = False
            return None
        return self._reordered(placed, earlier, batch, row)

    def _chose_pool(self, resident: Resident, claim: Claim) -> bool:
        """Whether the claim uses a pool though the node has another source. Then the order across nodes matters."""
        host = self._rehearsal.hosts.by_id[claim.node]
        shared = (amounts for key, amounts in claim.allocations.items() if key in self._cache.pools)
        names = {name for amounts in shared for name in amounts} & resident.demand.keys()
        return any(sum(name in each.inventories for each in (*host.tree, *host.pools)) > 1 for name in names)

    def _reordered(self, placed: Placed, earlier: list[Batch], batch: Batch, row: int) -> Placed | None:
        for claim in (claim for each in earlier for claim in placed[each]):
            self._rehearsal.release(claim)
        mark, others = len(self._cache.changes), {each: placed[each] for each in placed if each not in earlier}
        for order in itertools.islice(itertools.permutations([*earlier, batch]), 1, None):
            self._steps -= len(order)
            made = list(itertools.takewhile(bool, (self._leaving.place(each, row) for each in order)))
            if len(made) == len(order):
                return others | dict(zip(order, made, strict=True))
            self._cache.roll_back(mark)
        return None


def _has_choices(claim: Claim) -> bool:
    """Whether fitting chose cells, devices or a pool for it, which it might have chosen otherwise."""
    return bool(claim.cells) or claim.allocations.keys() != {claim.node}


def _has_other_layouts(batch: Batch) -> bool:
    """The search chooses a node only for a group's first member, and the others may have a whole domain."""
    group = batch[0].cohort.request.group
    return bool(batch[1:] and group and group.domain)
