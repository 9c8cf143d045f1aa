"""What conductors need in order to move instances, and to follow their guests."""

import random
import time
from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.errors import RoostError
from roost.common.moves import Part, Together
from roost.common.requests import Selection
from roost.common.wire import Amount
from roost.sched import moving, sightings
from roost.sched.cache import Cache
from roost.sched.rpc import Methods

Digests = Annotated[list[Annotated[int, Meta(ge=-1, le=2**53)]], Meta(min_length=1, max_length=4096)]


class MoveMethods(Methods):
    @bus.method
    def select_together(self, context: Context, requests: Together) -> list[Selection]:
        context.require(Role.ADMIN)
        core, request_id = self._core, context.request_id or ""

        def select(cache: Cache) -> list[Selection]:
            return moving.select_together(cache, core.policy, requests, request_id, time.time(), core.chance)

        return core.decide(context, requests, select)

    @bus.method
    def try_moves(
        self, context: Context, moves: Annotated[list[Together], Meta(max_length=10_000)]
    ) -> list[list[Selection] | str]:
        context.require(Role.ADMIN)
        policy, request_id, chance = self._core.policy, context.request_id or "", random.Random(0)

        def attempt(cache: Cache, requests: Together) -> list[Selection] | str:
            try:
                return moving.select_together(cache, policy, requests, request_id, time.time(), chance)
            except RoostError as error:
                return error.message

        return self._core.loop.read(context, lambda cache: [attempt(cache, requests) for requests in moves])

    @bus.method
    def get_guest_changes(self, context: Context, digests: Digests, start: Amount = 0) -> list[Part]:
        context.require(Role.ADMIN)
        return self._core.loop.read(context, lambda cache: sightings.changed_parts(cache, digests, start))
