"""The state that every part of a running scheduler shares: the loop, the policy and the random generator."""

import contextlib
import logging
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from roost.common import wire
from roost.common.context import Context
from roost.common.errors import Busy, NoValidHost, OverQuota, RoostError
from roost.common.instances import Operation
from roost.common.logs import event
from roost.common.requests import Explanation, Refusal, Request, Step
from roost.common.resources import Feature
from roost.sched.decision.policy import Policy
from roost.sched.fleet.catch_up import CatchUp
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.refusals import RefusalStore
from roost.sched.loop.copies import LedgerCopies
from roost.sched.loop.loop import Loop
from roost.sched.planner.process import PlannerProcesses

LOG = logging.getLogger(__name__)

T = TypeVar("T")

COUNT_S = 20.0
"""After this long, a capacity count stops and answers "at least"."""
MAX_COUNTS = 2
"""The most concurrent capacity counts, since each may hold a copy of the cache."""


@dataclass
class Scheduler:
    loop: Loop
    policy: Policy
    """Replaced by a reload."""
    rng: random.Random = field(default_factory=random.Random)
    catch_up: CatchUp = field(default_factory=CatchUp)
    planners: PlannerProcesses | None = None
    """Without them, every plan is made on its caller's thread."""
    serves_nova: bool = False
    refusals: RefusalStore | None = None

    def __post_init__(self) -> None:
        self.copies = LedgerCopies(self.loop, self.planners)
        self._counts = threading.Semaphore(MAX_COUNTS)

    def count(self, context: Context, steps: Callable[[Cache], Iterator[None]]) -> None:
        """Run a count of capacity between decisions, for as long as the caller can wait."""
        limit_s = min(COUNT_S, context.timeout_s / 3) if context.timeout_s else COUNT_S
        if not self._counts.acquire(timeout=limit_s):
            raise Busy(f"the scheduler is counting capacity for {MAX_COUNTS} other callers; try again")
        try:
            self.loop.read_sliced(context, steps, limit_s)
        finally:
            self._counts.release()

    def decide(
        self,
        context: Context,
        requests: Sequence[Request],
        select: Callable[[Cache], T | RoostError | None],
        refresh: Callable[[], object] | None = None,
        operation: str = "",
    ) -> T:
        """Commit what `select` reserves for the requests. The call is timed; a refusal is counted, kept and logged.

        `select` may return None, to be called again after the commit, or an error, to have it raised after the commit.
        Given `refresh`, a first refusal calls it and tries once more. `operation` is for requests that do not show it.
        """
        first, count = requests[0], sum(len(request.instances) for request in requests)
        spent_s: list[float] = []
        charged = replace(context, project_id=first.project) if first.project else context

        def timed(cache: Cache) -> T | RoostError | None:
            self.catch_up.check(cache, time.time(), cautious=any(request.cautious for request in requests))
            start = time.perf_counter()
            try:
                return select(cache)
            finally:
                spent_s.append(time.perf_counter() - start)

        def commit() -> T:
            result = self.loop.write(charged, timed, count, resumable=True)
            assert result is not None
            if isinstance(result, RoostError):
                try:
                    raise result
                finally:
                    del result  # breaks a cycle through its traceback, which keeps the batch until a full collection
            return result

        try:
            with self.noting_refusal(context, requests, operation=operation):
                if refresh:
                    with contextlib.suppress(NoValidHost):
                        return commit()
                    refresh()
                return commit()
        finally:
            if spent_s:
                self.loop.metrics.decision.observe(sum(spent_s) / count)

    @contextlib.contextmanager
    def noting_refusal(
        self, context: Context, requests: Sequence[Request], *, operation: str = "", name: str = ""
    ) -> Iterator[None]:
        """Count, keep and log a refusal, unless its caller is about to ask again. `name` is for an unstored build."""
        first = requests[0]
        try:
            yield
        except (NoValidHost, OverQuota) as error:
            if error.kwargs.get("provisional") or (first.move and first.move.may_leave):
                raise
            why = Explanation(0, (Step("quota", 0),), (), never_fits=False)
            if isinstance(error, NoValidHost):
                why = wire.parse(error.explanation, Explanation, "the explanation")
            count, key = sum(len(each.instances) for each in requests), context.request_id or ""
            refusal = Refusal(
                at=time.time(),
                request_id=key,
                project=first.project,
                count=count,
                resources=first.resources,
                summary=error.message,
                explanation=why,
                instance="" if name else first.instances[0],
                name=name,
                user=first.user,
                operation=operation or _operation_of(first),
                flavor=first.flavor,
                extra_specs=first.extra_specs,
                error_code=error.code,
            )
            self.loop.metrics.refused(refusal)
            if self.refusals:
                self.refusals.add(refusal)
            fields = {"request": key, "instance": first.instances[0], "count": count, "why": error.message}
            event(LOG, "refused", **fields, project=first.project, user=first.user, operation=refusal.operation)
            raise


def _operation_of(request: Request) -> Operation:
    if request.move is None:
        return Operation.CREATE
    if request.move.fenced:
        return Operation.EVACUATE
    if not request.move.same_shape:
        return Operation.RESIZE
    return Operation.LIVE_MIGRATE if Feature.LIVE_MIGRATE in request.features else Operation.MIGRATE
