"""The fleet as a solver sees it: free amounts, and how many instances of each kind are on each node."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.common.names import VCPU
from roost.common.resources import Amounts
from roost.sched.decision.rank import Decision
from roost.sched.filters import groups, held_room, in_service, plan_holds
from roost.sched.ledger.hosts import Mask, Vector
from roost.sched.planner.rehearsal import Resident
from roost.sched.planner.scope import Scope

MAX_KINDS = 64
"""Only the most common kinds are modelled. Instances of others are left to the search that goes node by node."""

_NOT_FREED_BY_MOVES = (in_service.RULE, groups.AFFINITY_RULE, held_room.RULE, plan_holds.RULE)
"""Rules that a node may pass some day, but never because instances have left it."""

Counts = NDArray[np.int64]


class NodeTable(NamedTuple):
    """Each array has a line for each node."""

    free: Vector
    """By resource class."""
    counts: Counts
    """By kind, the instances that may leave."""
    takes: Mask
    """By kind, and then for the wanted shape, whether the node may take one if it has the amounts."""
    can_empty: Mask

    def pick(self, places: NDArray[np.intp]) -> "NodeTable":
        return NodeTable(self.free[places], self.counts[places], self.takes[places], self.can_empty[places])


class _Kind(NamedTuple):
    demand: tuple[tuple[str, int], ...]
    possible: bytes


class FleetModel:
    """A kind is a demand, and the nodes that could take it. Kinds are in order of size, and nodes as in the scope."""

    def __init__(self, scope: Scope, among: Mask, wanted: Decision | None = None) -> None:
        self._rehearsal, self._among = scope.rehearsal, among
        self.rows = np.array([host.row for host in scope.nodes], np.intp)
        self._kinds: dict[object, _Kind] = {}
        found = [[(self._kind_of(each), each) for each in scope.movable_on(host)] for host in scope.nodes]
        frequency = Counter(kind for some in found for kind, _ in some)
        kinds = sorted(frequency, key=lambda kind: (-frequency[kind], kind))[:MAX_KINDS]

        last: Amounts = wanted.ask.shape.totals if wanted else {}
        names = sorted({name for kind in kinds for name, _ in kind.demand} | last.keys()) or [VCPU]
        sizes = {name: max(1.0, self._rehearsal.hosts.capacity(name).sum()) for name in names}
        kinds.sort(key=lambda kind: (sum(amount / sizes[name] for name, amount in kind.demand), kind))
        demands = (*(dict(kind.demand) for kind in kinds), last)
        self.demands = np.array([[demand.get(name, 0) for name in names] for demand in demands], np.float64)
        """By kind and resource class. The last line is the wanted shape."""

        index = {kind: place for place, kind in enumerate(kinds)}
        self.members: list[dict[int, list[Resident]]] = [{} for _ in found]
        """By node and kind."""
        counts = np.zeros((len(found), len(kinds)), np.int64)
        for node, some in enumerate(found):
            for kind, resident in some:
                if kind in index:
                    self.members[node].setdefault(index[kind], []).append(resident)
                    counts[node, index[kind]] += 1
        takes = [np.frombuffer(kind.possible, np.bool_) for kind in kinds]
        takes.append(possible_hosts(wanted)[self.rows] if wanted else np.zeros(len(found), np.bool_))
        claims = np.array([len(host.claims) for host in scope.nodes])
        can_empty = (claims > 0) & (claims == counts.sum(axis=1))
        self.table = NodeTable(self._rehearsal.free(names)[self.rows], counts, np.stack(takes, axis=1), can_empty)

    def _kind_of(self, resident: Resident) -> _Kind:
        if (kind := self._kinds.get(resident.equivalence_key)) is None:
            with self._rehearsal.deciding(resident, self._among) as decision:
                able = (self._among & possible_hosts(decision))[self.rows]
            kind = self._kinds[resident.equivalence_key] = _Kind(tuple(sorted(resident.demand.items())), able.tobytes())
        return kind


def possible_hosts(decision: Decision) -> Mask:
    """By row, the nodes that could take the request once other instances have left."""
    able = np.ones(decision.hosts.size, np.bool_)
    for rule in decision.rules:
        able &= rule.passes if rule.ever is None or rule.name in _NOT_FREED_BY_MOVES else rule.passes | rule.ever()
    return able
