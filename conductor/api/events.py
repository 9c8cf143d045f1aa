"""Routes for instances' events."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.errors import NotFound, quoted
from roost.common.wire import Counter, Name
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core
from roost.conductor.events import Event

ROUTES = Routes()


@ROUTES.on("GET", "/v1/events", Role.READER)
def list_events(core: Core, context: Context, marker: Counter = 0, limit: Limit = PAGE) -> list[Event]:
    """A page of all instances' events, oldest first, after the id `marker`."""
    return core.history.page(context.scope, marker, limit)


@ROUTES.on("GET", "/v1/instances/{instance}/events", Role.READER)
def instance_events(core: Core, context: Context, instance: Name) -> list[Event]:
    """The story of one instance, by name or id, even after it was deleted."""
    if events := core.history.of(instance, context.scope, PAGE):
        return events
    raise NotFound(f"there are no events of an instance {quoted(instance)}")
