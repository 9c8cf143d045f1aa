"""Shared pools."""

import logging
import time
from collections.abc import Callable

from roost.common import bus
from roost.common.aggregates import NewPool, PoolDetail, PoolSize, PoolView
from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.logs import event
from roost.common.wire import Name, Text
from roost.sched.fleet import pools
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class PoolMethods(Methods):
    @bus.method
    def get_pools(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[PoolView]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(
            context, lambda cache: [pools.pool_view(cache, pool) for pool in pools.page_of_pools(cache, marker, limit)]
        )

    @bus.method
    def get_pool(self, context: Context, pool: Name) -> PoolDetail:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(context, lambda cache: pools.pool_detail(cache, pools.find_pool(cache, pool)))

    @bus.method
    def create_pool(self, context: Context, pool: NewPool) -> PoolDetail:
        return self._write(context, "created a pool", lambda cache: pools.create_pool(cache, pool, time.time()))

    @bus.method
    def resize_pool(self, context: Context, pool: Name, size: PoolSize) -> PoolDetail:
        return self._write(context, "resized a pool", lambda cache: pools.resize_pool(cache, pool, size, time.time()))

    @bus.method
    def delete_pool(self, context: Context, pool: Name) -> None:
        context.require(Role.ADMIN)
        self._scheduler.loop.write(context, lambda cache: pools.delete_pool(cache, pool))
        event(LOG, "deleted a pool", request=context.request_id, pool=pool, by=context.user_id)

    def _write(self, context: Context, what: str, work: Callable[[Cache], Provider]) -> PoolDetail:
        context.require(Role.ADMIN)
        view = self._scheduler.loop.write(context, lambda cache: pools.pool_detail(cache, work(cache)))
        capacity = ",".join(f"{name}:{amount}" for name, amount in view.capacity.items())
        event(LOG, what, request=context.request_id, pool=view.name, capacity=capacity, by=context.user_id)
        return view
