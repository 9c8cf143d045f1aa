"""Routes for shared pools."""

from roost.common.aggregates import NewPool, PoolDetail, PoolSize, PoolView
from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.wire import Name, Text
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("POST", "/v1/pools", Role.ADMIN, 201)
def create_pool(conductor: Conductor, context: Context, body: NewPool) -> PoolDetail:
    """Create a pool. The nodes of its aggregates can use it."""
    return conductor.scheduler.create_pool(context, body)


@ROUTES.on("GET", "/v1/pools", Role.AUDITOR)
def list_pools(conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[PoolView]:
    """A page of pools in order of id, after the id `marker`."""
    return conductor.scheduler.get_pools(context, marker, limit)


@ROUTES.on("GET", "/v1/pools/{pool}", Role.AUDITOR)
def show_pool(conductor: Conductor, context: Context, pool: Name) -> PoolDetail:
    """One pool, by name or id, with the nodes that can use it."""
    return conductor.scheduler.get_pool(context, pool)


@ROUTES.on("PATCH", "/v1/pools/{pool}", Role.ADMIN)
def resize_pool(conductor: Conductor, context: Context, pool: Name, body: PoolSize) -> PoolDetail:
    """Change a pool's amounts, but not to less than is in use."""
    return conductor.scheduler.resize_pool(context, pool, body)


@ROUTES.on("DELETE", "/v1/pools/{pool}", Role.ADMIN, 204)
def delete_pool(conductor: Conductor, context: Context, pool: Name) -> None:
    """Delete a pool that nothing uses and no agent reports."""
    conductor.scheduler.delete_pool(context, pool)
