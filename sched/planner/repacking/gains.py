"""Counts what each run of moves gains, and keeps a plan to the moves that gain and that the budget allows."""

from collections.abc import Callable
from typing import NamedTuple

from roost.common.planning.plans import PlannedMove
from roost.sched.ledger.hosts import HostState
from roost.sched.planner.rehearsal import Rehearsal


class GainingRun(NamedTuple):
    end: int
    """How many moves the plan has, with this run's."""
    total: int
    """What the plan has gained by then."""
    node: HostState


class Gains:
    def __init__(self, rehearsal: Rehearsal, max_moves: int, measure: Callable[[HostState], int]) -> None:
        """`measure` is what a node adds to the goal, as it is now."""
        self._rehearsal, self._max_moves, self._measure = rehearsal, max_moves, measure
        self.runs: list[GainingRun] = []

    @property
    def total(self) -> int:
        return self.runs[-1].total if self.runs else 0

    @property
    def moves_left(self) -> int:
        return self._max_moves - len(self._rehearsal.moves)

    def keep(self, node: HostState, first: int, *, may_lose: bool = False) -> bool:
        """Note the moves from `first` on, unless they pass the budget or gain nothing.

        With `may_lose`, they need gain only on the `node`: later runs may share the cost of what they use up elsewhere.
        """
        rehearsal = self._rehearsal
        if self.moves_left < 0:
            return False
        claims = (claim for move in rehearsal.moves[first:] for claim in (move.old, move.new))
        touched = [rehearsal.hosts.by_id[key] for key in {claim.node for claim in claims}]
        gains = {host.id: self._measure(host) for host in touched}
        with rehearsal.as_before(first):
            gains = {host.id: gains[host.id] - self._measure(host) for host in touched}
        if (gains.get(node.id, 0) if may_lose else sum(gains.values())) <= 0:
            return False
        self.runs.append(GainingRun(len(rehearsal.moves), self.total + sum(gains.values()), node))
        return True

    def trim(self, most: float = float("inf")) -> None:
        """Take back the last runs, if the plan gains no less without them, or still gains `most`."""
        best = min(most, max((run.total for run in self.runs), default=0))
        kept = next((place + 1 for place, run in enumerate(self.runs) if run.total >= best > 0), 0)
        del self.runs[kept:]
        self._rehearsal.take_back(self.runs[-1].end if self.runs else 0)

    def planned(self, purpose: str) -> list[PlannedMove]:
        """`purpose` is that of a move off a gaining node, whose name follows it."""
        rehearsal, moves, total = self._rehearsal, list[PlannedMove](), 0
        purposes: list[str] = []
        for run in self.runs:
            purposes += [
                f"{purpose} {run.node.name}"
                if move.old.node == run.node.id
                else f"makes way for a move off {run.node.name}"
                for move in rehearsal.moves[len(purposes) : run.end]
            ]
            if run.total > total:
                share = (run.total - total) / (run.end - len(moves))
                pairs = zip(rehearsal.moves[len(moves) : run.end], purposes[len(moves) :], strict=True)
                moves += [rehearsal.planned(move.resident, move.old, move.new, share, text) for move, text in pairs]
                total = run.total
        return moves
