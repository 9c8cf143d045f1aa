"""Routes for the servers of a Nova that the schedulers serve."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.insight import TOP, Forecast, Top
from roost.common.nova import NovaFlavorView, NovaRole, NovaServerView
from roost.common.requests import Ids
from roost.common.wire import Name, Text, Uuid, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class ServerLookup(Value, frozen=True):
    servers: Ids


@ROUTES.on("GET", "/v1/nova", Role.READER)
def show_nova_role(conductor: Conductor, context: Context) -> NovaRole:
    """Whether the schedulers serve a Nova, and whether its hosts are the only nodes."""
    return conductor.scheduler.get_nova_role(context)


@ROUTES.on("GET", "/v1/nova/flavors", Role.AUDITOR)
def list_nova_flavors(conductor: Conductor, context: Context) -> list[NovaFlavorView]:
    """Nova's flavors, in order of name."""
    return conductor.nova.quick.get_nova_flavors(context)


@ROUTES.on("GET", "/v1/nova/servers", Role.AUDITOR)
def list_nova_servers(
    conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE, deleted: bool = False
) -> list[NovaServerView]:
    """A page of servers with what each asked for, in order of id. `deleted` adds those that are not yet archived."""
    return conductor.nova.slow.get_nova_servers(context, marker, limit, deleted)


@ROUTES.on("GET", "/v1/nova/servers/{server}/explain", Role.READER)
def explain_nova_server(
    conductor: Conductor,
    context: Context,
    server: Uuid,
    flavor: Name | None = None,
    node: Name | None = None,
    top: Top = TOP,
) -> Forecast:
    """Why a server did not boot, or where it could move, with its last fault. `flavor` asks about a resize."""
    return conductor.nova.quick.explain_nova_server(context, server, flavor, node, top)


@ROUTES.on("POST", "/v1/nova/server-lookups", Role.AUDITOR)
def look_up_nova_servers(conductor: Conductor, context: Context, body: ServerLookup) -> dict[str, str]:
    """The names of servers, by id."""
    return conductor.nova.quick.get_nova_server_names(context, body.servers)
