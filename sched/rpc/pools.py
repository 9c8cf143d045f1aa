"""Shared pools."""

import logging
import time
from collections.abc import Callable

from roost.common.aggregates import NewPool, PoolDetail, PoolSize, PoolView
from roost.common.context import Context
from roost.common.logs import event
from roost.sched.fleet import pools
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class PoolMethods(Methods):
    def get_pools(self, context: Context, marker: str, limit: int) -> list[PoolView]:
        return self._scheduler.loop.read(
            context, lambda cache: [pools.pool_view(cache, pool) for pool in pools.page_of_pools(cache, marker, limit)]
        )

    def get_pool(self, context: Context, pool: str) -> PoolDetail:
        return self._scheduler.loop.read(context, lambda cache: pools.pool_detail(cache, pools.find_pool(cache, pool)))

    def create_pool(self, context: Context, pool: NewPool) -> PoolDetail:
        return self._write(context, "created a pool", lambda cache: pools.create_pool(cache, pool, time.time()))

    def resize_pool(self, context: Context, pool: str, size: PoolSize) -> PoolDetail:
        return self._write(context, "resized a pool", lambda cache: pools.resize_pool(cache, pool, size, time.time()))

    def delete_pool(self, context: Context, pool: str) -> None:
        self._scheduler.loop.write(context, lambda cache: pools.delete_pool(cache, pool))
        event(LOG, "deleted a pool", request=context.request_id, pool=pool, by=context.user_id)

    def _write(self, context: Context, what: str, work: Callable[[Cache], Provider]) -> PoolDetail:
        view = self._scheduler.loop.write(context, lambda cache: pools.pool_detail(cache, work(cache)))
        capacity = ",".join(f"{name}:{amount}" for name, amount in view.capacity.items())
        event(LOG, what, request=context.request_id, pool=view.name, capacity=capacity, by=context.user_id)
        return view
