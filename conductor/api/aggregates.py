"""Routes for aggregates."""

from types import NoneType

from roost.common.aggregates import AggregateChange, AggregateView, Members, NewAggregate
from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.errors import Conflict
from roost.common.wire import Name, Text
from roost.conductor.actions.conductor import Conductor
from roost.conductor.api.parsing import Routes

ROUTES = Routes()


@ROUTES.on("POST", "/v1/aggregates", Role.ADMIN, 201)
def create_aggregate(conductor: Conductor, context: Context, body: NewAggregate) -> AggregateView:
    """Create an aggregate with no members."""
    return conductor.scheduler.call(context, "create_aggregate", AggregateView, aggregate=body)


@ROUTES.on("GET", "/v1/aggregates", Role.ADMIN)
def list_aggregates(
    conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE
) -> list[AggregateView]:
    """A page of aggregates in order of id, after the id `marker`."""
    return conductor.scheduler.call(context, "get_aggregates", list[AggregateView], marker=marker, limit=limit)


@ROUTES.on("GET", "/v1/aggregates/{aggregate}", Role.ADMIN)
def show_aggregate(conductor: Conductor, context: Context, aggregate: Name) -> AggregateView:
    """One aggregate, by name or id."""
    return conductor.scheduler.call(context, "get_aggregate", AggregateView, aggregate=aggregate)


@ROUTES.on("PATCH", "/v1/aggregates/{aggregate}", Role.ADMIN)
def change_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: AggregateChange) -> AggregateView:
    """Change an aggregate's name, zone or metadata."""
    return _change(conductor, context, "change_aggregate", aggregate=aggregate, change=body)


@ROUTES.on("POST", "/v1/aggregates/{aggregate}/add", Role.ADMIN)
def add_to_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: Members) -> AggregateView:
    """Add nodes and pools: all or none."""
    return _change(conductor, context, "add_to_aggregate", aggregate=aggregate, members=body.members)


@ROUTES.on("POST", "/v1/aggregates/{aggregate}/remove", Role.ADMIN)
def remove_from_aggregate(conductor: Conductor, context: Context, aggregate: Name, body: Members) -> AggregateView:
    """Remove nodes and pools: all or none."""
    return _change(conductor, context, "remove_from_aggregate", aggregate=aggregate, members=body.members)


@ROUTES.on("DELETE", "/v1/aggregates/{aggregate}", Role.ADMIN, 204)
def delete_aggregate(conductor: Conductor, context: Context, aggregate: Name) -> None:
    """Delete an aggregate that has no members."""
    conductor.scheduler.call(context, "delete_aggregate", NoneType, aggregate=aggregate)


def _change(conductor: Conductor, context: Context, method: str, **arguments: object) -> AggregateView:
    """The scheduler knows the instances that stand in the way only by id, and people know them by name."""
    try:
        return conductor.scheduler.call(context, method, AggregateView, **arguments)
    except Conflict as error:
        message = error.message
        named = [key for key in error.kwargs.get("instances", ()) if key in message]
        for instance in conductor.instances.get_instances(context, named):
            message = message.replace(instance.id, f"{instance.name} ({instance.id})")
        raise Conflict(message, **error.kwargs) from None
