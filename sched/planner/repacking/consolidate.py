"""Empties as many nodes as the budget allows. No instance goes to a node that is empty."""

import numpy as np

from roost.common.planning.problems import RoomToHold, Solution
from roost.sched.ledger.hosts import Follows, HostState, Mask
from roost.sched.planner.repacking.choice import choose_patterns
from roost.sched.planner.repacking.gains import Gains
from roost.sched.planner.repacking.model import FleetModel
from roost.sched.planner.repacking.moves import PatternMoves
from roost.sched.planner.repacking.rounds import plan_in_rounds
from roost.sched.planner.repacking.tightness import Tightness
from roost.sched.planner.scope import Scope


def plan_consolidation(scope: Scope, max_moves: int) -> Solution:
    in_use = [host for host in scope.nodes if host.claims]

    def one_round(gains: Gains) -> None:
        model = FleetModel(scope, _in_use(scope))
        PatternMoves(scope, model, choose_patterns(model, gains.moves_left, np.inf, empties=True)).rehearse(gains.keep)
        _node_by_node(scope, gains)

    gains = plan_in_rounds(
        scope.rehearsal, lambda: Gains(scope.rehearsal, max_moves, lambda host: not host.claims), one_round
    )
    emptied = [host for host in in_use if not host.claims]
    hold = RoomToHold({}, {host.id: 0 for host in emptied})
    after = len(in_use) - len(emptied)
    return Solution([], gains.planned("empties"), len(in_use), after, [host.name for host in emptied], hold)


def _in_use(scope: Scope) -> Mask:
    return scope.open & scope.rehearsal.hosts.where("has claims", lambda host: bool(host.claims), Follows.CLAIMS)


def _node_by_node(scope: Scope, gains: Gains) -> None:
    """Try to empty each node by itself, the one with the fewest instances first."""
    rehearsal, tightness = scope.rehearsal, Tightness(scope)

    def empty(host: HostState) -> bool:
        residents = sorted(scope.movable_on(host), key=tightness.size_of, reverse=True)
        among = _in_use(scope) & ~rehearsal.only(host.row)
        if len(residents) < len(host.claims) or not tightness.could_take(residents, among):
            return False
        return all(rehearsal.move(each, among, tightness.rank()) for each in residents)

    for host in sorted(scope.nodes, key=lambda host: len(host.claims)):
        first = len(rehearsal.moves)
        if 0 < len(host.claims) <= gains.moves_left and not (empty(host) and gains.keep(host, first)):
            rehearsal.take_back(first)
