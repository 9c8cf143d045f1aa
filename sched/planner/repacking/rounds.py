"""Repeats a planner's round until it gains nothing (rule 32), and spares instances a second move where it can."""

from collections.abc import Callable

import numpy as np

from roost.sched.planner.rehearsal import Rehearsal, RehearsedMove
from roost.sched.planner.repacking.gains import Gains


def plan_in_rounds(rehearsal: Rehearsal, new_gains: Callable[[], Gains], one_round: Callable[[Gains], None]) -> Gains:
    gains, gained = new_gains(), -1
    while gains.total > gained and gains.moves_left:
        gained = gains.total
        one_round(gains)
        if gains.total > gained and len({move.resident for move in rehearsal.moves}) < len(rehearsal.moves):
            gains = _with_shortcuts(rehearsal, gains, new_gains())
    return gains


def _with_shortcuts(rehearsal: Rehearsal, gains: Gains, shorter: Gains) -> Gains:
    """Rehearse the plan again, sending each instance straight to where it ends if it fits there by then."""
    made, rank = list(rehearsal.moves), np.zeros(rehearsal.hosts.size)
    ends = {move.resident: move.new.node for move in made}
    last_departures = {move.old.node: place for place, move in enumerate(made)}

    def make(place: int, move: RehearsedMove) -> bool:
        end = ends[move.resident]
        # While others have yet to leave a node, what is free there may be needed for those that come first.
        nodes = [end, move.new.node] if last_departures.get(end, -1) < place else [move.new.node]
        tries = (rehearsal.move(move.resident, rehearsal.hosts.mask_of([node]), rank) for node in nodes)
        return move.resident.claim.node == end or any(tries)

    rehearsal.take_back(0)
    start = 0
    for run in gains.runs:
        first = len(rehearsal.moves)
        if not all(make(place, made[place]) for place in range(start, run.end)):
            break
        if len(rehearsal.moves) > first and not shorter.keep(run.node, first, may_lose=True):
            break
        start = run.end
    else:
        shorter.trim()
        if shorter.total >= gains.total:
            return shorter
    rehearsal.take_back(0)
    rehearsal.repeat(made)
    return gains
