"""Questions that hold nothing: where a request would go, how many would fit, and how the fleet stands."""

import threading
import time

from msgspec.structs import replace

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.errors import Busy
from roost.common.insight import TOP, FleetMap, Forecast, Headroom, Top
from roost.common.requests import Request
from roost.common.wire import Name
from roost.sched.core import Core
from roost.sched.fleet_map import survey
from roost.sched.forecast import forecast
from roost.sched.headroom.census import Census
from roost.sched.rpc import Methods
from roost.sched.slices import read_in_slices

COUNT_S = 20.0
"""After this, a count answers "at least"."""
MAX_COUNTS = 2
"""At once, since each may hold a copy of the cache."""


class InsightMethods(Methods):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._counts = threading.Semaphore(MAX_COUNTS)

    @bus.method
    def explain_request(self, context: Context, request: Request, node: Name | None = None, top: Top = TOP) -> Forecast:
        """Others than admins learn only what a build would tell them."""
        if node:
            context.require(Role.ADMIN)
        policy = self._core.policy
        answer = self._core.loop.read(context, lambda cache: forecast(cache, policy, request, time.time(), top, node))
        return answer if context.role is Role.ADMIN else replace(answer, best=[])

    @bus.method
    def count_capacity(self, context: Context, request: Request) -> Headroom:
        context.require(Role.ADMIN)
        census = Census(self._core.policy, request, time.time())
        limit_s = min(COUNT_S, context.timeout_s / 3) if context.timeout_s else COUNT_S
        if not self._counts.acquire(timeout=limit_s):
            raise Busy(f"the scheduler is counting capacity for {MAX_COUNTS} other callers; try again")
        try:
            read_in_slices(self._core.loop, context, census.count, limit_s)
            return self._core.loop.read(context, lambda _: census.result())
        finally:
            self._counts.release()

    @bus.method
    def get_fleet_map(self, context: Context) -> FleetMap:
        context.require(Role.ADMIN)
        fleet, in_service = FleetMap([], [], [], {}), self._core.policy.in_service
        read_in_slices(self._core.loop, context, lambda cache: survey(cache, fleet, in_service, time.time()))
        return fleet
