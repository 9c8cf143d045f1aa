"""Routes for aggregates."""

from collections.abc import Iterator
from contextlib import contextmanager

from roost.common.aggregates import AggregateChange, AggregateView, Members, NewAggregate
from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.errors import Conflict
from roost.common.http.routing import Routes
from roost.common.wire import Name, Text
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("POST", "/v1/aggregates", Role.ADMIN, 201)
def create_aggregate(conductor: Conductor, context: Context, body: NewAggregate) -> AggregateView:
    """Create an aggregate with no members."""
    return conductor.scheduler.create_aggregate(context, body)


@ROUTES.on("GET", "/v1/aggregates", Role.AUDITOR)
def list_aggregates(
    conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE
) -> list[AggregateView]:
    """A page of aggregates in order of id, after the id `marker`."""
    return conductor.scheduler.get_aggregates(context, marker, limit)


@ROUTES.on("GET", "/v1/aggregates/{aggregate}", Role.AUDITOR)
def show_aggregate(conductor: Conductor, context: Context, aggregate: Name) -> AggregateView:
    """One aggregate, by name or id."""
    return conductor.scheduler.get_aggregate(context, aggregate)


@ROUTES.on("PATCH", "/v1/aggregates/{aggregate}", Role.ADMIN)
def change_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: AggregateChange) -> AggregateView:
    """Change an aggregate's name, zone or metadata."""
    with _naming_instances(conductor, context):
        return conductor.scheduler.change_aggregate(context, aggregate, body)


@ROUTES.on("POST", "/v1/aggregates/{aggregate}/add", Role.ADMIN)
def add_to_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: Members) -> AggregateView:
    """Add nodes and pools: all or none."""
    with _naming_instances(conductor, context):
        return conductor.scheduler.add_to_aggregate(context, aggregate, body.members)


@ROUTES.on("POST", "/v1/aggregates/{aggregate}/remove", Role.ADMIN)
def remove_from_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: Members) -> AggregateView:
    """Remove nodes and pools: all or none."""
    with _naming_instances(conductor, context):
        return conductor.scheduler.remove_from_aggregate(context, aggregate, body.members)


@ROUTES.on("DELETE", "/v1/aggregates/{aggregate}", Role.ADMIN, 204)
def delete_aggregate(conductor: Conductor, context: Context, aggregate: Name) -> None:
    """Delete an aggregate that has no members."""
    conductor.scheduler.delete_aggregate(context, aggregate)


@contextmanager
def _naming_instances(conductor: Conductor, context: Context) -> Iterator[None]:
    """Add instances' names to a conflict, in which the scheduler can give only their ids."""
    try:
        yield
    except Conflict as error:
        message = error.message
        for instance in conductor.instances.get_instances(context, error.kwargs.get("instances", ())):
            message = message.replace(instance.id, f"{instance.name} ({instance.id})")
        raise Conflict(message, **error.kwargs) from None
