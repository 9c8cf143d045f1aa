"""Sizes of instances and of free room, by which a search that goes a node at a time packs tightly."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from roost.sched.ledger.hosts import Mask, Vector
from roost.sched.planner.rehearsal import Resident
from roost.sched.planner.repacking.patterns import count_fitting
from roost.sched.planner.scope import Scope


class Tightness:
    """Each resource class counts by its share of the fleet's."""

    def __init__(self, scope: Scope) -> None:
        self._rehearsal, hosts = scope.rehearsal, scope.rehearsal.hosts
        names = {name for host in scope.nodes for provider in host.tree for name in provider.inventories}
        self._totals = {name: total for name in sorted(names) if (total := hosts.capacity(name).sum())}
        self._by_name = np.zeros(hosts.size)
        self._by_name[[host.row for host in scope.nodes]] = np.arange(len(scope.nodes)) * 1e-15

    def size_of(self, resident: Resident) -> float:
        return sum(amount / self._totals[name] for name, amount in resident.demand.items() if name in self._totals)

    def rank(self) -> Vector:
        """By row. The fullest node is lowest."""
        hosts = self._rehearsal.hosts
        return sum((hosts.free(name) / total for name, total in self._totals.items()), self._by_name)

    def could_take(self, residents: Sequence[Resident], among: Mask) -> bool:
        """A quick test by amounts, which fails only if the nodes certainly lack the room."""
        names = sorted({name for each in residents for name in each.demand})
        if not names:
            return True
        free = self._rehearsal.free(names)[among]
        kinds = Counter(tuple(each.demand.get(name, 0) for name in names) for each in residents)
        usable = np.zeros(len(free), np.bool_)
        for demand, count in sorted(kinds.items(), reverse=True):
            room = count_fitting(free, np.array(demand, np.float64)) if any(demand) else np.full(len(free), count)
            if room.sum() < count:
                return False
            usable |= room > 0
        return bool((free[usable].sum(axis=0) >= np.array(list(kinds)).T @ list(kinds.values())).all())
