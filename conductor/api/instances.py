"""Routes for instances."""

from collections.abc import Iterator

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.guests import GuestConfig
from roost.common.http.routing import Routes
from roost.common.instances import Build, InstanceState, InstanceView, Names, Sizing
from roost.common.wire import Amount, Handle, Name, Text, Uuid, Value
from roost.conductor.actions.instances import Filters
from roost.conductor.core import Conductor

ROUTES = Routes()


class Lookup(Value, frozen=True):
    instances: Names


class Adoption(Value, frozen=True):
    claim: Uuid
    name: Handle | None = None


class GuestLog(Value, frozen=True):
    log: str


class Marking(Value, frozen=True):
    immovable: bool


class Migration(Value, frozen=True):
    live: bool = False
    node: Name | None = None


@ROUTES.on("POST", "/v1/instances", Role.MEMBER, 202)
def build_instances(conductor: Conductor, context: Context, body: Build) -> Iterator[InstanceView]:
    """Store a request for instances. They are built in the background."""
    return conductor.instances.build(context, body)


@ROUTES.on("GET", "/v1/instances", Role.READER)
def list_instances(
    conductor: Conductor,
    context: Context,
    marker: Text = "",
    limit: Limit = PAGE,
    project: Name | None = None,
    node: Name | None = None,
    state: InstanceState | None = None,
) -> Iterator[InstanceView]:
    """A page of the instances that match, in order of id, after the id `marker`."""
    return conductor.instances.each_instance(context, None, marker, limit, Filters(project, node, state))


@ROUTES.on("GET", "/v1/instance-search", Role.READER)
def search_instances(
    conductor: Conductor,
    context: Context,
    text: Text = "",
    offset: Amount = 0,
    limit: Limit = PAGE,
    project: Name | None = None,
    node: Name | None = None,
    state: InstanceState | None = None,
) -> Iterator[InstanceView]:
    """A page of the instances that match, in order of name. `text` is a part of the name in any case, or the id."""
    return conductor.instances.search(context, text, offset, limit, Filters(project, node, state))


@ROUTES.on("POST", "/v1/instance-lookups", Role.READER)
def look_up_instances(conductor: Conductor, context: Context, body: Lookup) -> Iterator[InstanceView]:
    """Those of some instances, given by name or id, that exist."""
    return conductor.instances.each_instance(context, body.instances)


@ROUTES.on("POST", "/v1/adoptions", Role.ADMIN, 202)
def adopt_instance(conductor: Conductor, context: Context, body: Adoption) -> InstanceView:
    """Make an instance from the guest of a claim that no instance has."""
    return conductor.strays.adopt_instance(context, body.claim, body.name)


@ROUTES.on("GET", "/v1/instances/{instance}", Role.READER)
def show_instance(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """One instance, by name or id."""
    return conductor.instances.show(context, instance)


@ROUTES.on("GET", "/v1/instances/{instance}/log", Role.MEMBER)
def show_instance_log(conductor: Conductor, context: Context, instance: Name) -> GuestLog:
    """The end of a guest's console or output."""
    return GuestLog(conductor.logs.get_instance_log(context, instance))


@ROUTES.on("GET", "/v1/instances/{instance}/config", Role.MEMBER)
def show_instance_config(conductor: Conductor, context: Context, instance: Name) -> GuestConfig:
    """The user data, SSH keys, command and environment of an instance of the caller's own project."""
    return conductor.instances.get_instance_config(context, instance)


@ROUTES.on("DELETE", "/v1/instances/{instance}", Role.MEMBER, 202)
def delete_instance(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Begin to delete an instance, in whatever state it is."""
    return conductor.instances.delete_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/stop", Role.MEMBER, 202)
def stop_instance(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Begin to stop a guest. It keeps its claim."""
    return conductor.operations.stop_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/start", Role.MEMBER, 202)
def start_instance(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Begin to start a stopped guest."""
    return conductor.operations.start_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/reboot", Role.MEMBER, 202)
def reboot_instance(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Begin to stop a running guest and start it again."""
    return conductor.operations.reboot_instance(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/resize", Role.MEMBER, 202)
def resize_instance(conductor: Conductor, context: Context, instance: Name, body: Sizing) -> InstanceView:
    """Begin to give an instance another shape, on its own node if it fits there."""
    return conductor.operations.resize_instance(context, instance, body)


@ROUTES.on("POST", "/v1/instances/{instance}/migrate", Role.MEMBER, 202)
def migrate_instance(conductor: Conductor, context: Context, instance: Name, body: Migration) -> InstanceView:
    """Begin to move an instance to another node."""
    return conductor.operations.migrate_instance(context, instance, body.live, body.node)


@ROUTES.on("POST", "/v1/instances/{instance}/mark", Role.MEMBER)
def mark_instance(conductor: Conductor, context: Context, instance: Name, body: Marking) -> InstanceView:
    """Say whether plans and drains must leave an instance where it is."""
    return conductor.instances.mark_instance(context, instance, body.immovable)


@ROUTES.on("POST", "/v1/instances/{instance}/confirm", Role.MEMBER, 202)
def confirm_move(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Keep a resize, and drop the former claim."""
    return conductor.operations.confirm_move(context, instance)


@ROUTES.on("POST", "/v1/instances/{instance}/revert", Role.MEMBER, 202)
def revert_move(conductor: Conductor, context: Context, instance: Name) -> InstanceView:
    """Undo a resize."""
    return conductor.operations.revert_move(context, instance)
