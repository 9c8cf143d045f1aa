"""Reserving claims, and looking them up."""

import contextlib
import dataclasses
import logging
import random
import time
from collections.abc import Sequence

from roost.common.context import Context
from roost.common.errors import RoostError
from roost.common.logs import event
from roost.common.requests import Refusal, Request, RequestBatch, Selection
from roost.common.resources import Writer
from roost.common.shape.hardware import is_unknown
from roost.common.views import ClaimView, NodeBucket
from roost.sched.claims import guest_changes, reserve
from roost.sched.decision.ignored_hints import ignored_hints
from roost.sched.fleet import nodes as node_views
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.queue.intake import Intake
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class ClaimMethods(Methods):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._remarked: set[str] = set()

    def select_destinations(self, context: Context, request: Request) -> list[list[Selection]]:
        scheduler, request_id = self._scheduler, context.request_id or ""
        remarks = set(ignored_hints(scheduler.policy, request))
        if any(map(is_unknown, request.extra_specs)):
            remarks.add("an unknown extra spec in the scope hw is ignored; `roost explain` names it")
        for remark in remarks - self._remarked:
            self._remarked.add(remark)
            event(LOG, remark, logging.WARNING, request=request_id, flavor=request.flavor)

        intake = Intake(scheduler.policy, request, request_id, scheduler.rng)
        return scheduler.decide(context, [request], lambda cache: intake.select(cache, time.time()))

    def get_refusals(self, context: Context, limit: int) -> list[Refusal]:
        return self._scheduler.refusals.latest(limit) if self._scheduler.refusals else []

    def find_selections(self, context: Context, claims: Sequence[str]) -> dict[str, Selection]:

        def find(cache: Cache) -> dict[str, Selection]:
            held = filter(None, map(cache.claims.get, claims))
            return {r.id: reserve.selection_of(cache, r) for r in held if r.writer is Writer.AGENT}

        return self._scheduler.loop.read(context, find)

    def find_instance_claims(
        self, context: Context, instances: Sequence[str], cautious: bool
    ) -> dict[str, list[Selection]]:
        def find(cache: Cache) -> dict[str, list[Selection]]:
            self._scheduler.catch_up.check(cache, time.time(), cautious=cautious)
            held = {key: cache.of_instance[key] for key in instances if key in cache.of_instance}
            return {key: [reserve.selection_of(cache, cache.claims[c.id]) for c in held[key]] for key in held}

        return self._scheduler.loop.read(context, find)

    def get_claims(self, context: Context, nodes: Sequence[str]) -> list[ClaimView]:

        def collect(cache: Cache) -> list[ClaimView]:
            hosts = filter(None, map(cache.hosts.by_id.get, nodes))
            return [view for host in hosts for view in node_views.claim_views(host)]

        return self._scheduler.loop.read(context, collect)

    def select_together(self, context: Context, requests: RequestBatch) -> list[Selection]:
        scheduler, request_id = self._scheduler, context.request_id or ""

        def select(cache: Cache) -> list[Selection]:
            return reserve.select_together(cache, scheduler.policy, requests, request_id, time.time(), scheduler.rng)

        return scheduler.decide(context, requests, select)

    def try_moves(self, context: Context, moves: Sequence[RequestBatch]) -> list[list[Selection] | str]:
        policy = dataclasses.replace(self._scheduler.policy, learns=False)
        request_id, rng = context.request_id or "", random.Random(0)

        def attempt(cache: Cache, requests: RequestBatch) -> list[Selection] | str:
            try:
                return reserve.select_together(cache, policy, requests, request_id, time.time(), rng)
            except RoostError as error:
                return error.message

        return self._scheduler.loop.read(context, lambda cache: [attempt(cache, requests) for requests in moves])

    def reserve_moves(self, context: Context, moves: Sequence[RequestBatch]) -> None:
        scheduler, request_id = self._scheduler, context.request_id or ""

        def reserve_all(cache: Cache) -> None:
            scheduler.catch_up.check(cache, time.time(), cautious=any(each[0].cautious for each in moves))
            for requests in moves:
                with contextlib.suppress(RoostError):
                    reserve.select_together(cache, scheduler.policy, requests, request_id, time.time(), scheduler.rng)

        scheduler.loop.write(context, reserve_all, sum(map(len, moves)))

    def get_guest_changes(self, context: Context, digests: Sequence[int], start: int) -> list[NodeBucket]:
        def collect(cache: Cache) -> list[NodeBucket]:
            if self._scheduler.catch_up.is_under_way(cache, time.time()):
                return []  # or a guest that has moved would seem to have vanished, until its new node reports
            return guest_changes.changed_buckets(cache, digests, start)

        return self._scheduler.loop.read(context, collect, resumable=True)
