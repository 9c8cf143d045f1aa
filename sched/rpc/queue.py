"""Looking at the queue, and leaving it."""

import heapq
import random
import time
from collections.abc import Sequence

from roost.common.context import Context
from roost.common.sharing.queue import HoldView, QueueEntry, QueueNews, QueuePlace
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.queue import intake
from roost.sched.queue.placer import Moment
from roost.sched.queue.views import QueueView, holds_of, news_of
from roost.sched.rpc import Methods


class QueueMethods(Methods):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._kept: tuple[object, QueueView] | None = None

    def get_queue(self, context: Context, marker: int, limit: int) -> list[QueueEntry]:
        return self._scheduler.loop.read(context, lambda cache: self._view(cache).entries(context.scope, marker, limit))

    def get_holds(self, context: Context) -> list[HoldView]:
        return self._scheduler.loop.read(context, lambda cache: holds_of(cache, time.time()))

    def get_queue_places(self, context: Context, claims: Sequence[str]) -> dict[str, QueuePlace]:
        def collect(cache: Cache) -> dict[str, QueuePlace]:
            waiting = {key: each for key in claims if (each := cache.line.of_claim.get(key)) and not each.ready}
            places = {k: self._view(cache).place_of(v) for k, v in {each.id: each for each in waiting.values()}.items()}
            return {key: places[each.id] for key, each in waiting.items()}

        return self._scheduler.loop.read(context, collect)

    def get_queue_news(self, context: Context) -> QueueNews:
        return self._scheduler.loop.read(context, lambda cache: news_of(cache, self._scheduler.policy.queue.notice_s))

    def get_waiting_claims(self, context: Context, marker: str, limit: int) -> dict[str, str]:
        def collect(cache: Cache) -> dict[str, str]:
            page = heapq.nsmallest(limit, (key for key in cache.line.of_claim if key > marker))
            requests = (cache.line.of_claim[key].request for key in page)
            return {key: each.instances[each.claims.index(key)] for key, each in zip(page, requests, strict=True)}

        return self._scheduler.loop.read(context, collect)

    def withdraw_claims(self, context: Context, claims: Sequence[str]) -> None:
        self._scheduler.loop.write(context, lambda cache: intake.withdraw(cache, claims))

    def _view(self, cache: Cache) -> QueueView:
        """Callers poll, so a view is kept for the rest of its second, while the same requests wait."""
        now = time.time()
        key = cache.line, cache.line.version, int(now)
        if self._kept is None or self._kept[0] != key:
            self._kept = key, QueueView(Moment.of(cache, self._scheduler.policy, now, random.Random(0)))
        return self._kept[1]
