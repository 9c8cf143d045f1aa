"""The planner's entry point."""

from collections.abc import Sequence

from msgspec.structs import replace

from roost.common.errors import InvalidInput
from roost.common.planning.plans import Goal, PlanRequest
from roost.common.planning.problems import PlanningProblem, Solution
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.planner.balance import Balancer
from roost.sched.planner.changes import StartingPoint
from roost.sched.planner.departures.cases import plan_departures, plan_losses
from roost.sched.planner.rehearsal import Rehearsal
from roost.sched.planner.repacking.consolidate import plan_consolidation
from roost.sched.planner.repacking.room import RoomPlanner
from roost.sched.planner.scope import Scope


def solve(
    copy: Cache, policy: Policy, problem: PlanningProblem, now: float, policies: Sequence[Policy] = ()
) -> Solution:
    """Solve the problem on `copy`, which is changed. `policies` are as for a `Rehearsal`."""
    rehearsal, asked = Rehearsal(copy, policy, problem.cohorts, now, policies), problem.plan
    if problem.loss:
        return plan_losses(rehearsal, problem.loss)
    if asked is None:
        return plan_departures(rehearsal, problem.leaving)
    scope = Scope(rehearsal, asked.aggregate)
    if not scope.nodes:
        raise InvalidInput("no node is up, so there is nothing to plan")
    start = StartingPoint(scope)
    solution = _plan(scope, asked, problem)
    return replace(solution, holders=scope.holders, nodes=start.changes_by(solution.moves))


def _plan(scope: Scope, asked: PlanRequest, problem: PlanningProblem) -> Solution:
    if asked.goal is Goal.CONSOLIDATE:
        return plan_consolidation(scope, asked.max_moves)
    if asked.goal is Goal.BALANCE:
        return Balancer(scope, asked, problem.loads).plan()
    if problem.wanted is None:
        raise InvalidInput("a plan for room needs a shape")
    return RoomPlanner(scope, problem.wanted, asked.max_moves, asked.count).plan()
