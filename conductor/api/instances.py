"""Routes for instances."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.instances import Build, InstanceView
from roost.common.wire import Name, Text, Value
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core
from roost.conductor.instances import Names
from roost.conductor.model import view_of

ROUTES = Routes()


class Lookup(Value, frozen=True):
    instances: Names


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
