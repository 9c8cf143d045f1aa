"""Read-only queries: where a request would go, how many instances would fit, and the fleet map."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from roost.common.context import Context, Role
from roost.common.insight import FleetMap, Forecast, Headroom
from roost.common.requests import Request
from roost.sched.budget import Budget
from roost.sched.claims.quotas import room_in_quota
from roost.sched.insight.capacity.count import CapacityCount, without_preemptible
from roost.sched.insight.explain import explain_request
from roost.sched.insight.fleet_map import fill_fleet_map
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods


class InsightMethods(Methods):
    def explain_request(self, context: Context, request: Request, node: str | None, top: int) -> Forecast:
        if node:
            context.require(Role.AUDITOR)
        policy, budget = self._scheduler.policy, Budget()

        def explain(cache: Cache) -> Forecast:
            with budget.resuming():
                return explain_request(cache, policy, request, time.time(), top, node, budget)

        answer = self._scheduler.loop.read(context, explain, resumable=True)
        if context.has(Role.AUDITOR):
            return answer
        return replace(answer, best=[], victims=[each for each in answer.victims if each.project == context.project])

    def count_capacity(self, context: Context, request: Request) -> Headroom:
        loop, policy = self._scheduler.loop, self._scheduler.policy
        count, by_preempting = CapacityCount(policy, request, time.time()), list[CapacityCount]()

        def count_both(cache: Cache) -> Iterator[None]:
            yield from count.count(cache)
            if request.preempts and cache.preemptible:
                copy = yield from without_preemptible(cache)
                by_preempting.append(CapacityCount(policy.for_a_copy(), request, time.time()))
                yield from by_preempting[0].count(copy)

        def result(cache: Cache) -> Headroom:
            found, quota = count.result(), room_in_quota(cache, request, policy.shape_of(request).totals)
            more = max(found.fits, by_preempting[0].result().fits) if by_preempting else None
            return replace(found, quota=quota, fits_by_preempting=more)

        self._scheduler.count(context, count_both)
        return loop.read(context, result)

    def get_fleet_map(self, context: Context) -> FleetMap:
        fleet, in_service = FleetMap([], [], [], {}), self._scheduler.policy.in_service
        self._scheduler.loop.read_sliced(context, lambda cache: fill_fleet_map(cache, fleet, in_service, time.time()))
        return fleet
