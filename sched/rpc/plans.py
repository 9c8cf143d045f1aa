"""Making plans, and holding the room that they free."""

import threading
import time
from collections.abc import Iterator

from roost.common.context import Context
from roost.common.errors import Busy
from roost.common.planning.problems import PlanningProblem, RoomToHold, Solution
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.clone import clone_cache
from roost.sched.ledger.records import PlanHold
from roost.sched.loop.scheduler import Scheduler
from roost.sched.planner.solve import solve
from roost.sched.rpc import Methods

SMALL_LEDGER = 300
"""With no more providers and claims than this, a plan takes less time than starting a process."""
MAX_PLANS = 2
"""At once. Drains and evacuations have as many of their own, so that no other plan holds them up."""
WAIT_S = 10.0


class PlanMethods(Methods):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._turns = {is_urgent: threading.Semaphore(MAX_PLANS) for is_urgent in (False, True)}

    def solve_problem(self, context: Context, problem: PlanningProblem) -> Solution:
        turns = self._turns[bool(problem.leaving)]
        if not turns.acquire(timeout=WAIT_S):
            raise Busy(f"the scheduler is making {MAX_PLANS} other plans; try again")
        try:
            return self._solve(context, problem)
        finally:
            turns.release()

    def hold_room(self, context: Context, plan: str, room: RoomToHold, seconds: float) -> None:
        def hold(cache: Cache) -> None:
            now = time.time()
            for each in [each for each in cache.plan_holds.values() if each.until <= now or each.id == plan]:
                cache.remove(each)
            if seconds:
                cache.put(PlanHold(plan, room, now + seconds))

        self._scheduler.loop.write(context, hold)

    def _solve(self, context: Context, problem: PlanningProblem) -> Solution:
        loop, planners, copies = self._scheduler.loop, self._scheduler.planners, list[Cache]()
        if planners and loop.read(context, lambda cache: len(cache.providers) + len(cache.claims)) > SMALL_LEDGER:
            return planners.solve(problem)

        def copy(cache: Cache) -> Iterator[None]:
            copies.append((yield from clone_cache(cache)))

        loop.read(context, lambda cache: list(copy(cache)))
        return solve(copies[-1], self._scheduler.policy, problem, time.time())
