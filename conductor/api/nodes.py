"""Routes for nodes."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.views import NodeDetail, NodeView
from roost.common.wire import Name, Text, Value
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core

ROUTES = Routes()


class Disabling(Value, frozen=True):
    reason: Text = ""


@ROUTES.on("GET", "/v1/nodes", Role.ADMIN)
def list_nodes(core: Core, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeView]:
    """A page of nodes in order of id, after the id `marker`."""
    return core.scheduler.get_nodes(context, marker, limit)


@ROUTES.on("GET", "/v1/nodes/{node}", Role.ADMIN)
def show_node(core: Core, context: Context, node: Name) -> NodeDetail:
    """One node, by name or id, with its cells, devices and claims."""
    return core.scheduler.get_node(context, node)


@ROUTES.on("POST", "/v1/nodes/{node}/disable", Role.ADMIN)
def disable_node(core: Core, context: Context, node: Name, body: Disabling) -> NodeView:
    """Give a node no new work. Its guests stay."""
    return core.scheduler.disable_node(context, node, body.reason)


@ROUTES.on("POST", "/v1/nodes/{node}/enable", Role.ADMIN)
def enable_node(core: Core, context: Context, node: Name) -> NodeView:
    """Let a node take new work again."""
    return core.scheduler.enable_node(context, node)
