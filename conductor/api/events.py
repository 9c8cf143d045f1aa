"""Routes for instances' events."""

from collections.abc import Iterator

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.errors import NotFound, quoted
from roost.common.http.routing import Routes
from roost.common.wire import Counter, Name
from roost.conductor.core import Conductor
from roost.conductor.state.events import Event

ROUTES = Routes()


@ROUTES.on("GET", "/v1/events", Role.READER)
def list_events(conductor: Conductor, context: Context, marker: Counter = 0, limit: Limit = PAGE) -> Iterator[Event]:
    """A page of all instances' events, oldest first, after the id `marker`."""
    return conductor.history.page(context.scope, marker, limit)


@ROUTES.on("GET", "/v1/instances/{instance}/events", Role.READER)
def instance_events(
    conductor: Conductor, context: Context, instance: Name, project: Name | None = None
) -> Iterator[Event]:
    """The story of one instance, by name or id, even after it was deleted. `project` chooses among namesakes."""
    if events := conductor.history.of(instance, context.scope_within(project), PAGE):
        return events
    raise NotFound(f"there are no events of an instance {quoted(instance)}")
