"""Chooses the destinations of all the moves of a drain or an evacuation together, and reserves them."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import TooLarge, Unavailable
from roost.common.logs import event
from roost.common.planning.problems import PlanningProblem
from roost.common.views import NodeDetail
from roost.conductor.state.instance import Instance, next_drop
from roost.conductor.workflows.cohorts import Cohorts
from roost.conductor.workflows.move_request import request_of

LOG = logging.getLogger(__name__)

MAX_TRIED_IN_TURN = 100
"""Up to this many instances, and nodes, are first tried largest first, on the scheduler's own cache."""


class ChosenNode(NamedTuple):
    id: str
    name: str


class ChosenDestinations(NamedTuple):
    nodes: dict[str, ChosenNode]
    """By instance, in the order in which they fit."""
    reasons: dict[str, str]
    """By instance, why it has no destination."""


class DestinationChooser:
    def __init__(self, scheduler: SchedulerClient, planner: SchedulerClient) -> None:
        """`planner` waits as long as a plan may take."""
        self._scheduler, self._planner = scheduler, planner

    def choose(
        self, context: Context, batches: Sequence[Sequence[Instance]], nodes: Mapping[str, NodeDetail], *, dry_run: bool
    ) -> ChosenDestinations:
        """`batches` have begun their moves, but are not stored yet. If the planner fails, they move without a plan."""
        if not batches:
            return ChosenDestinations({}, {})
        in_turn = None
        if max(len(nodes), sum(map(len, batches))) <= MAX_TRIED_IN_TURN:
            in_turn = self._in_turn(context, batches, tuple(nodes))
            if not in_turn.reasons or len(batches) == 1:
                return in_turn
        try:
            return self._by_planner(context, batches, nodes)
        except (Unavailable, TooLarge) as error:
            if dry_run:
                raise
            event(LOG, "moving without a plan", logging.WARNING, request=context.request_id, cause=error.message)
            return in_turn or ChosenDestinations({}, {each.id: error.message for batch in batches for each in batch})

    def _by_planner(
        self, context: Context, batches: Sequence[Sequence[Instance]], nodes: Mapping[str, NodeDetail]
    ) -> ChosenDestinations:
        cohorts = Cohorts()
        for each in (each for batch in batches for each in batch):
            assert each.home
            cohorts.add(each, nodes[each.home.node].facts, each.operation)
        solution = self._planner.solve_problem(context, PlanningProblem(cohorts.all, leaving=tuple(nodes)))
        destinations = {move.instance_id: ChosenNode(move.destination_id, move.destination) for move in solution.moves}
        reasons = {each.instance_id: each.reason for each in solution.cases[0].stranded_instances}
        unplaced = (key for key in cohorts.names if key not in destinations)
        return ChosenDestinations(
            destinations, {key: reasons.get(key, "no node has room for it now") for key in unplaced}
        )

    def reserve(self, context: Context, batches: Sequence[Sequence[Instance]], chosen: ChosenDestinations) -> None:
        """Reserve the stored moves' claims, which their workflows then find (rule 2). Any that fails goes elsewhere."""
        ready = (batch for batch in batches if not any(each.following or next_drop(each) for each in batch))
        moves = [
            tuple(replace(request_of(each), force=(chosen.nodes[each.id].id,)) for each in batch)
            for batch in ready
            if all(each.id in chosen.nodes for each in batch)
        ]
        with contextlib.suppress(Unavailable):
            if moves:
                self._scheduler.reserve_moves(context, moves)

    def _in_turn(
        self, context: Context, batches: Sequence[Sequence[Instance]], nodes: tuple[str, ...]
    ) -> ChosenDestinations:
        requests = ([request_of(each) for each in batch] for batch in batches)
        moves = [tuple(replace(each, avoid=tuple(sorted({*each.avoid, *nodes}))) for each in some) for some in requests]
        found = ChosenDestinations({}, {})
        for batch, answer in zip(batches, self._scheduler.try_moves(context, moves), strict=True):
            for index, each in enumerate(batch):
                if isinstance(answer, str):
                    found.reasons[each.id] = answer
                else:
                    found.nodes[each.id] = ChosenNode(answer[index].node, answer[index].node_name)
        return found
