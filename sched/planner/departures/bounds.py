"""By amounts alone, how many instances the remaining nodes can take at most, and where."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.common.requests import GroupPolicy
from roost.sched.filters.groups import ANTI_AFFINITY_RULE
from roost.sched.ledger.hosts import Mask, Vector
from roost.sched.planner.programme import Programme
from roost.sched.planner.rehearsal import Rehearsal, Resident

MAX_COLUMNS = 20_000


class ResidentKind(NamedTuple):
    """Instances that the filters cannot tell apart."""

    residents: list[Resident]
    room: Vector
    """By row, how many of them the node could take if it took nothing else. Fitting may allow fewer."""
    apart: Vector | None
    """By row, how many more members their anti-affinity group allows."""

    @property
    def surplus(self) -> int:
        return max(0, len(self.residents) - int(self.room.sum()))


def resident_kind(
    rehearsal: Rehearsal, residents: list[Resident], among: Mask, batch: Sequence[Resident]
) -> ResidentKind:
    first, apart = residents[0], None
    with rehearsal.deciding(first, among, batch) as decision:
        room = np.zeros(rehearsal.hosts.size)
        room[decision.rows] = len(residents)
        for rule in decision.rules:
            if rule.name == ANTI_AFFINITY_RULE and rule.room:
                apart = np.maximum(rule.room(), 0.0)
                room = np.minimum(room, apart)
    if demand := first.demand:
        room = np.minimum(room, (rehearsal.free(list(demand)) // list(demand.values())).min(axis=1))
    return ResidentKind(residents, room, apart)


def best_assignment(rehearsal: Rehearsal, kinds: Sequence[ResidentKind]) -> tuple[NDArray[np.int64], int] | None:
    """How many of each kind go to each row, and the fewest that any assignment strands. None if it is too large."""
    names = sorted({name for kind in kinds for name in kind.residents[0].demand})
    demands = np.array([[kind.residents[0].demand.get(name, 0) for name in names] for kind in kinds], np.float64)
    counts, rooms = [len(kind.residents) for kind in kinds], np.stack([kind.room for kind in kinds])
    free = rehearsal.free(names) if names else np.zeros((rehearsal.hosts.size, 0))
    groups = {_apart_group(kind): kind.apart for kind in kinds if kind.apart is not None}
    limits = np.column_stack([free, *groups.values()])
    weights = np.column_stack([demands, *([float(_apart_group(kind) == key) for kind in kinds] for key in groups)])

    rows = _useful_rows(rooms, limits, sum(counts))
    kind_of, place_of = rooms[:, rows].nonzero()
    if not 0 < len(kind_of) <= MAX_COLUMNS:
        return None
    width = limits.shape[1]
    programme = Programme([*counts, *limits[rows].ravel()])
    on_node = len(kinds) + place_of[:, None] * width + np.arange(width)
    programme.add(
        np.ones(len(kind_of)),
        rooms[kind_of, rows[place_of]],
        np.column_stack([kind_of, on_node]),
        np.column_stack([np.ones(len(kind_of)), weights[kind_of]]),
    )
    values, bound = programme.whole(gap=0.99)
    assignment = np.zeros(rooms.shape, np.int64)
    assignment[kind_of, rows[place_of]] = values
    return assignment, sum(counts) - math.floor(min(bound, sum(counts)) + 1e-6)


def _apart_group(kind: ResidentKind) -> str | None:
    group = kind.residents[0].cohort.request.group
    return group.id if group and group.policy is GroupPolicy.ANTI_AFFINITY else None


def _useful_rows(rooms: Vector, limits: Vector, instances: int) -> NDArray[np.intp]:
    """The rows that can take any instance. Of identical nodes, no more are needed than there are instances."""
    seen: dict[bytes, int] = {}
    rows = []
    for row in np.flatnonzero(rooms.any(axis=0)).tolist():
        key = rooms[:, row].tobytes() + limits[row].tobytes()
        seen[key] = seen.get(key, 0) + 1
        if seen[key] <= instances:
            rows.append(row)
    return np.array(rows, np.intp)
