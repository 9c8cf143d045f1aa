"""What conductors need in order to move instances, and to follow their guests."""

import random
import time
from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.errors import RoostError
from roost.common.requests import RequestBatch, Selection
from roost.common.views import NodeBucket
from roost.common.wire import Amount
from roost.sched.claims import guest_changes, reserve
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods

Digests = Annotated[list[Annotated[int, Meta(ge=-1, le=2**53)]], Meta(min_length=1, max_length=4096)]


class MoveMethods(Methods):
    @bus.method
    def select_together(self, context: Context, requests: RequestBatch) -> list[Selection]:
        context.require(Role.ADMIN)
        scheduler, request_id = self._scheduler, context.request_id or ""

        def select(cache: Cache) -> list[Selection]:
            return reserve.select_together(cache, scheduler.policy, requests, request_id, time.time(), scheduler.rng)

        return scheduler.decide(context, requests, select)

    @bus.method
    def try_moves(
        self, context: Context, moves: Annotated[list[RequestBatch], Meta(max_length=10_000)]
    ) -> list[list[Selection] | str]:
        context.require(Role.ADMIN)
        policy, request_id, rng = self._scheduler.policy, context.request_id or "", random.Random(0)

        def attempt(cache: Cache, requests: RequestBatch) -> list[Selection] | str:
            try:
                return reserve.select_together(cache, policy, requests, request_id, time.time(), rng)
            except RoostError as error:
                return error.message

        return self._scheduler.loop.read(context, lambda cache: [attempt(cache, requests) for requests in moves])

    @bus.method
    def get_guest_changes(self, context: Context, digests: Digests, start: Amount = 0) -> list[NodeBucket]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(context, lambda cache: guest_changes.changed_buckets(cache, digests, start))
