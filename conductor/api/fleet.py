"""Routes from which a fleet file and an instance file can be written."""

from collections.abc import Iterator

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.instances import InstancePlace
from roost.common.resources import NodeSpec, Seeds
from roost.common.wire import Text
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("GET", "/v1/fleet/nodes", Role.AUDITOR)
def list_node_specs(conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeSpec]:
    """A page of nodes with their inventories, devices and cells, in order of id, after the id `marker`."""
    return conductor.scheduler.get_node_specs(context, marker, limit)


@ROUTES.on("GET", "/v1/fleet/seeds", Role.AUDITOR)
def show_seeds(conductor: Conductor, context: Context) -> Seeds:
    """Every pool with its inventories, and every aggregate."""
    return conductor.scheduler.get_seeds(context)


@ROUTES.on("GET", "/v1/fleet/instances", Role.AUDITOR)
def list_instance_places(
    conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE
) -> Iterator[InstancePlace]:
    """A page of instances with what each asked for, in order of id, after the id `marker`."""
    return conductor.instances.each_place(marker, limit)
