"""Routes for nodes."""

from msgspec.structs import replace

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.instances import Departure, FencingCost
from roost.common.planning.plans import NodeChoice
from roost.common.views import NodeDetail, NodeView
from roost.common.wire import Name, Text, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class Disabling(Value, frozen=True):
    reason: Text = ""


class Evacuating(Value, frozen=True):
    dry_run: bool = False


class Draining(Evacuating, frozen=True):
    cold: bool = False


class EvacuatingNodes(NodeChoice, frozen=True):
    dry_run: bool = False


class DrainingNodes(EvacuatingNodes, frozen=True):
    cold: bool = False


@ROUTES.on("GET", "/v1/nodes", Role.AUDITOR)
def list_nodes(conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeView]:
    """A page of nodes in order of id, after the id `marker`."""
    return conductor.scheduler.get_nodes(context, marker, limit)


@ROUTES.on("GET", "/v1/nodes/{node}", Role.AUDITOR)
def show_node(conductor: Conductor, context: Context, node: Name) -> NodeDetail:
    """One node, by name or id, with its cells, devices and claims."""
    found = conductor.scheduler.get_node(context, node)
    names = conductor.projects.names_of(each.claim.instance for each in found.claims)
    return replace(found, claims=[replace(c, instance_name=names.get(c.claim.instance, "")) for c in found.claims])


@ROUTES.on("GET", "/v1/fleet/node", Role.AUDITOR)
def show_named_node(conductor: Conductor, context: Context, name: Name) -> NodeDetail:
    """One node, by a name that may have a slash, which cannot stand in a path."""
    return show_node(conductor, context, name)


@ROUTES.on("POST", "/v1/nodes/{node}/disable", Role.ADMIN)
def disable_node(conductor: Conductor, context: Context, node: Name, body: Disabling) -> NodeView:
    """Give a node no new work. Its guests stay."""
    return conductor.scheduler.disable_node(context, node, body.reason)


@ROUTES.on("POST", "/v1/nodes/{node}/enable", Role.ADMIN)
def enable_node(conductor: Conductor, context: Context, node: Name) -> NodeView:
    """Let a node take new work again, and lift its fence."""
    return conductor.nodes.enable_node(context, node)


@ROUTES.on("POST", "/v1/nodes/{node}/drain", Role.ADMIN, 202)
def drain_node(conductor: Conductor, context: Context, node: Name, body: Draining) -> list[Departure]:
    """Disable a node, and begin to migrate its instances."""
    return conductor.nodes.drain_node(context, node, body.cold, body.dry_run)


@ROUTES.on("GET", "/v1/nodes/{node}/fence", Role.AUDITOR)
def get_fencing_cost(conductor: Conductor, context: Context, node: Name) -> FencingCost:
    """Whether a node's agent still answers, and which disks an evacuation would start afresh."""
    return conductor.nodes.get_fencing_cost(context, node)


@ROUTES.on("POST", "/v1/nodes/{node}/fence", Role.ADMIN)
def fence_node(conductor: Conductor, context: Context, node: Name) -> NodeView:
    """State that a node is off. This permits evacuation, and frees nothing."""
    return conductor.nodes.fence_node(context, node)


@ROUTES.on("POST", "/v1/nodes/{node}/evacuate", Role.ADMIN, 202)
def evacuate_node(conductor: Conductor, context: Context, node: Name, body: Evacuating) -> list[Departure]:
    """Begin to rebuild a fenced node's instances elsewhere."""
    return conductor.nodes.evacuate_node(context, node, body.dry_run)


@ROUTES.on("POST", "/v1/drains", Role.ADMIN, 202)
def drain_nodes(conductor: Conductor, context: Context, body: DrainingNodes) -> list[Departure]:
    """Disable several nodes, and begin to migrate their instances by one plan."""
    return conductor.nodes.drain_nodes(context, body, body.cold, body.dry_run)


@ROUTES.on("POST", "/v1/evacuations", Role.ADMIN, 202)
def evacuate_nodes(conductor: Conductor, context: Context, body: EvacuatingNodes) -> list[Departure]:
    """Begin to rebuild the instances of several fenced nodes elsewhere, by one plan."""
    return conductor.nodes.evacuate_nodes(context, body, body.dry_run)


@ROUTES.on("DELETE", "/v1/nodes/{node}", Role.ADMIN)
def remove_node(conductor: Conductor, context: Context, node: Name, force: bool = False) -> NodeView:
    """Forget a node that is empty or fenced. With `force`, the instances that still live on it are lost."""
    return conductor.nodes.remove_node(context, node, force)
