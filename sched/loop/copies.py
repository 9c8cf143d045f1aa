"""Runs long work, such as a plan, on a copy of the ledger and off the loop."""

import threading
import time
from collections.abc import Iterator
from typing import TypeVar

from roost.common.context import Context
from roost.common.errors import Busy
from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.clone import clone_cache
from roost.sched.loop.loop import Loop
from roost.sched.planner.process import PlannerProcesses, Work

T = TypeVar("T")

SMALL_LEDGER = 300
"""With no more providers and claims than this, a plan takes less time than starting a process."""
MAX_PLANS = 2
"""At once. Drains and evacuations have as many of their own, so that no other plan holds them up."""
WAIT_S = 10.0


class LedgerCopies:
    def __init__(self, loop: Loop, planners: PlannerProcesses | None) -> None:
        self._loop, self._planners = loop, planners
        self._turns = {is_urgent: threading.Semaphore(MAX_PLANS) for is_urgent in (False, True)}

    def run(self, context: Context, policy: Policy, work: Work[T], *, is_urgent: bool = False) -> T:
        turns = self._turns[is_urgent]
        if not turns.acquire(timeout=WAIT_S):
            raise Busy(f"the scheduler is making {MAX_PLANS} other plans; try again")
        try:
            return self._run(context, policy, work)
        finally:
            turns.release()

    def _run(self, context: Context, policy: Policy, work: Work[T]) -> T:
        loop, copies = self._loop, list[Cache]()
        if self._planners and loop.read(context, lambda cache: len(cache.providers) + len(cache.claims)) > SMALL_LEDGER:
            return self._planners.run(work)

        def copy(cache: Cache) -> Iterator[None]:
            copies.append((yield from clone_cache(cache)))

        loop.read(context, lambda cache: list(copy(cache)))
        return work(copies[-1], policy, time.time())
