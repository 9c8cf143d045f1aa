"""What a planner is given beside the ledger, and what it finds. It knows instances by id, and not by name."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from roost.common.instances import Operation
from roost.common.planning.limits import MAX_MOVES
from roost.common.planning.plans import (
    Goal,
    Loss,
    LossCase,
    LossReport,
    NodeChange,
    PlannedMove,
    PlanRequest,
    PlanView,
    StrandedInstance,
)
from roost.common.requests import Request
from roost.common.resources import Amounts
from roost.common.wire import Uuid, Value

MAX_INSTANCES_PLANNED = 350_000
"""Their claim ids go in one message, of which a broker takes 16 MiB."""
PLAN_S = 280.0
"""How long a plan may take. The command waits a little longer."""


class Cohort(Value, frozen=True):
    """Instances that ask the same of the node that they move to."""

    request: Request
    """The request of one of them, without its `move` and with no node to avoid."""
    operation: Operation
    claims: list[str]
    """The ids of their home claims."""
    copies_disk: bool = False
    obstacle: str = ""
    """Why they cannot move at all."""


class PlanningProblem(Value, frozen=True):
    """It has one of `loss`, `leaving` and `plan`."""

    cohorts: list[Cohort]
    loss: Loss | None = None
    leaving: tuple[Uuid, ...] = ()
    """The nodes of a drain or an evacuation."""
    plan: PlanRequest | None = None
    wanted: Request | None = None
    """The shape of a plan for room."""
    loads: dict[str, float] | None = None
    """The busy CPUs of each instance. By default a node's measured load is shared among its instances."""


class RoomToHold(Value, frozen=True):
    amounts: Amounts
    """The amounts of the shape that the room is for. If empty, the nodes are closed to every new instance."""
    nodes: dict[Uuid, int]
    """How many instances of the shape, or larger, each node is to have room for, with those that it has."""


class Solution(Value, frozen=True):
    cases: list[LossCase] = []
    moves: list[PlannedMove] = []
    before: float = 0
    after: float = 0
    """What the goal measures."""
    emptied: list[str] = []
    hold: RoomToHold | None = None
    refusal: str = ""
    """Why none of the wanted shape fits now."""
    holders: list[str] = []
    """The other plans that hold room, which this one leaves alone."""
    nodes: list[NodeChange] = []


def report_of(solution: Solution, names: Mapping[str, str]) -> LossReport:
    """`names` has the instances' names, by id."""

    def named(each: StrandedInstance) -> StrandedInstance:
        return replace(each, instance=names.get(each.instance_id, each.instance_id))

    return LossReport(
        [replace(case, stranded_instances=list(map(named, case.stranded_instances))) for case in solution.cases]
    )


def plan_of(key: str, asked: PlanRequest, solution: Solution, names: Mapping[str, str]) -> PlanView:
    moves = [replace(move, instance=names.get(move.instance_id, move.instance_id)) for move in solution.moves]
    goal, before, after = asked.goal, solution.before, solution.after
    plan = PlanView(
        key, goal, "", progress=dict(Counter(move.state for move in moves)), moves=moves, nodes=solution.nodes
    )
    if goal is Goal.ROOM:
        room_for = solution.hold.amounts if solution.hold else None
        plan = replace(plan, fits_before=int(before), fits_after=int(after), room_for=room_for)
        gain = f"room for {after:.0f}, where {before:.0f} fit now"
        otherwise = solution.refusal or f"{before:.0f} fit now"
    elif goal is Goal.CONSOLIDATE:
        plan = replace(plan, emptied=solution.emptied)
        gain, otherwise = f"{len(solution.emptied)} of {before:.0f} nodes emptied", f"{before:.0f} nodes are in use"
    else:
        plan = replace(plan, spread_before=before, spread_after=after)
        otherwise = f"the fullest and the emptiest node differ by {before:.0f} points"
        gain = f"{otherwise}, and will by {after:.0f}"
    cost = f"{len(moves)} move{'s' * (len(moves) != 1)}"
    within = f" within a budget of {asked.max_moves}" * (asked.max_moves < MAX_MOVES)
    summary = f"{cost}: {gain}" if moves else f"no moves gain anything{within}: {otherwise}"
    return replace(plan, summary=summary + "".join(f"; the plan {key} holds other room" for key in solution.holders))
