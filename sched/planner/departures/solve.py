"""Places the instances that leave, so that the fewest are stranded, and bounds how few that can be.

Each step runs only if the last has not met the bound: the largest first; then what an integer programme proposes for
the kinds that compete; then a search of every assignment, which ends on small fleets; and last, the stranded first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roost.sched.planner.departures.batches import Batch, LeavingInstances, Placed, Stranded
from roost.sched.planner.departures.bounds import ResidentKind, best_assignment, resident_kind
from roost.sched.planner.departures.search import AssignmentSearch
from roost.sched.planner.rehearsal import Resident

PROPOSALS = 3


class Arrangement(NamedTuple):
    placed: Placed
    stranded: Stranded


def arrange(leaving: LeavingInstances, search_steps: int, *, weighed: bool) -> tuple[Arrangement, int]:
    """The best arrangement found, and how many instances any must strand. The cache ends as it began."""
    with leaving.rehearsal.cache.trial():
        best = _completed(leaving, {}, weighed=weighed)
    least = 0
    if best.stranded:
        best, least = _by_programme(leaving, best)
    # An instance that must be beside another may gain a node when that one moves, which no bound foresees.
    follows = any("same_host" in each.cohort.request.hints for batch in leaving.batches for each in batch)
    if len(best.stranded) > least:
        search = AssignmentSearch(leaving, best.placed, least, search_steps)
        search.run()
        if search.best is not best.placed:
            best = _placed_on_rows(leaving, {batch: leaving.row_of(claims) for batch, claims in search.best.items()})
        least = leaving.count_left(search.best) if search.is_exhaustive else least
    if len(best.stranded) > least:
        best = min(best, _stranded_first(leaving, best), key=lambda each: len(each.stranded))
    least = 0 if follows else min(least, len(best.stranded))
    return Arrangement(best.placed, [*leaving.stuck, *best.stranded]), len(leaving.stuck) + least


def _completed(leaving: LeavingInstances, placed: Placed, *, weighed: bool = False) -> Arrangement:
    placed = leaving.place_rest(placed, weighed=weighed)
    return Arrangement(placed, leaving.stranded_by(placed))


def _placed_on_rows(leaving: LeavingInstances, rows: dict[Batch, int]) -> Arrangement:
    with leaving.rehearsal.cache.trial():
        tried = ((batch, leaving.place(batch, row)) for batch, row in rows.items())
        return _completed(leaving, {batch: claims for batch, claims in tried if claims})


def _stranded_first(leaving: LeavingInstances, other: Arrangement) -> Arrangement:
    with leaving.rehearsal.cache.trial():
        taken = leaving.rehearsal.hosts.mask_of([claim.node for claims in other.placed.values() for claim in claims])
        tried = (
            (batch, leaving.place_anywhere(batch, last=taken)) for batch in leaving.batches if batch not in other.placed
        )
        return _completed(leaving, {batch: claims for batch, claims in tried if claims})


def _by_programme(leaving: LeavingInstances, best: Arrangement) -> tuple[Arrangement, int]:
    """The programme has only the kinds that compete. It assumes that the rest fit, so its bound holds for all."""
    kinds, contested, latest = _kinds(leaving), dict[object, ResidentKind](), best
    least = sum(kind.surplus for kind in kinds.values())
    for _ in range(PROPOSALS):
        more = contested | _contested(leaving, kinds, latest)
        if len(best.stranded) <= least or len(more) == len(contested):
            break
        contested = more
        if not (proposal := best_assignment(leaving.rehearsal, list(contested.values()))):
            break
        assignment, fewest = proposal
        least = max(least, fewest + sum(kind.surplus for key, kind in kinds.items() if key not in contested))
        if len(best.stranded) > least:
            latest = _placed_on_rows(leaving, _rows_of(leaving, list(contested.values()), assignment))
            best = min(best, latest, key=lambda each: len(each.stranded))
    return best, least


def _kinds(leaving: LeavingInstances) -> dict[object, ResidentKind]:
    found: dict[object, tuple[list[Resident], Batch]] = {}
    for batch in leaving.batches:
        for each in batch:
            found.setdefault(each.equivalence_key, ([], batch))[0].append(each)
    return {key: resident_kind(leaving.rehearsal, some, leaving.among, batch) for key, (some, batch) in found.items()}


def _contested(
    leaving: LeavingInstances, kinds: dict[object, ResidentKind], arrangement: Arrangement
) -> dict[object, ResidentKind]:
    """The kinds that are stranded, and those that have taken room which these could use."""
    stranded = {each.equivalence_key for each, _ in arrangement.stranded}
    wanted = np.zeros(leaving.rehearsal.hosts.size, np.bool_)
    for key in stranded:
        wanted |= kinds[key].room > 0
    rivals = {
        each.equivalence_key
        for batch, claims in arrangement.placed.items()
        for each, claim in zip(batch, claims, strict=True)
        if wanted[leaving.row_of([claim])]
    }
    return {key: kind for key, kind in kinds.items() if key in stranded or key in rivals}


def _rows_of(
    leaving: LeavingInstances, kinds: Sequence[ResidentKind], assignment: NDArray[np.int64]
) -> dict[Batch, int]:
    rows: dict[Resident, int] = {}
    for kind, counts in zip(kinds, assignment, strict=True):
        rows.update(zip(kind.residents, np.repeat(np.arange(len(counts)), counts).tolist(), strict=False))
    return {batch: rows[batch[0]] for batch in leaving.batches if batch[0] in rows}
