"""Making plans, and holding the room that they free."""

import functools
import time

from roost.common.context import Context
from roost.common.planning.problems import PlanningProblem, RoomToHold, Solution
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import PlanHold
from roost.sched.planner.solve import solve
from roost.sched.rpc import Methods


class PlanMethods(Methods):
    def solve_problem(self, context: Context, problem: PlanningProblem) -> Solution:
        scheduler, work = self._scheduler, functools.partial(_solve, problem)
        return scheduler.copies.run(context, scheduler.policy, work, is_urgent=bool(problem.leaving))

    def hold_room(self, context: Context, plan: str, room: RoomToHold, seconds: float) -> None:
        def hold(cache: Cache) -> None:
            now = time.time()
            for each in [each for each in cache.plan_holds.values() if each.until <= now or each.id == plan]:
                cache.remove(each)
            if seconds:
                cache.put(PlanHold(plan, room, now + seconds))

        self._scheduler.loop.write(context, hold)


def _solve(problem: PlanningProblem, copy: Cache, policy: Policy, now: float) -> Solution:
    return solve(copy, policy, problem, now)
