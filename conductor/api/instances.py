"""Routes for instances."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.instances import Build, InstanceView, Sizing
from roost.common.wire import Name, Text, Value
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core
from roost.conductor.instances import Names
from roost.conductor.model import view_of

ROUTES = Routes()


class Lookup(Value, frozen=True):
    instances: Names


class Migration(Value, frozen=True):
    live: bool = False
    node: Name | None = None


@ROUTES.on("POST", "/v1/instances", Role.MEMBER, 202)
def build_instances(core: Core, context: Context, body: Build) -> list[InstanceView]:
    """Store a request for instances. They are built in the background."""
    return core.instances.build_instances(context, body)


@ROUTES.on("GET", "/v1/instances", Role.READER)
def list_instances(core: Core, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[InstanceView]:
    """A page of instances in order of id, after the id `marker`."""
    return core.instances.get_instances(context, None, marker, limit)


@ROUTES.on("POST", "/v1/instance-lookups", Role.READER)
def look_up_instances(core: Core, context: Context, body: Lookup) -> list[InstanceView]:
    """Those of some instances, given by name or id, that exist."""
    return core.instances.get_instances(context, body.instances)


@ROUTES.on("GET", "/v1/instances/{instance}", Role.READER)
def show_instance(core: Core, context: Context, instance: Name) -> InstanceView:
    """One instance, by name or id."""
    return view_of(core.instances.find(context, instance))


@ROUTES.on("DELETE", "/v1/instances/{instance}", Role.MEMBER, 202)
def delete_instance(core: Core, context: Context, instance: Name) -> InstanceView:
    """Begin to delete an instance, in whatever state it is."""
    return core.instances.delete_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/stop", Role.MEMBER, 202)
def stop_instance(core: Core, context: Context, instance: Name) -> InstanceView:
    """Begin to stop a guest. It keeps its claim."""
    return core.operations.stop_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/start", Role.MEMBER, 202)
def start_instance(core: Core, context: Context, instance: Name) -> InstanceView:
    """Begin to start a stopped guest."""
    return core.operations.start_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/resize", Role.MEMBER, 202)
def resize_instance(core: Core, context: Context, instance: Name, body: Sizing) -> InstanceView:
    """Begin to give an instance another shape, on its own node if it fits there."""
    return core.operations.resize_instance(context, instance, body)


@ROUTES.on("POST", "/v1/instances/{instance}/migrate", Role.MEMBER, 202)
def migrate_instance(core: Core, context: Context, instance: Name, body: Migration) -> InstanceView:
    """Begin to move an instance to another node."""
    return core.operations.migrate_instance(context, instance, body.live, body.node)


@ROUTES.on("POST", "/v1/instances/{instance}/confirm", Role.MEMBER, 202)
def confirm_move(core: Core, context: Context, instance: Name) -> InstanceView:
    """Keep a resize, and drop the former claim."""
    return core.operations.confirm_move(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/revert", Role.MEMBER, 202)
def revert_move(core: Core, context: Context, instance: Name) -> InstanceView:
    """Undo a resize."""
    return core.operations.revert_move(context, instance)
