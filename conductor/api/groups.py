"""Routes for server groups."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.groups import GroupDetail, GroupView, NewGroup
from roost.common.http.routing import Routes
from roost.common.wire import Name, Text
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("POST", "/v1/groups", Role.MEMBER, 201)
def create_group(conductor: Conductor, context: Context, body: NewGroup) -> GroupView:
    """Create a server group in the caller's project."""
    return conductor.scheduler.create_group(context, body)


@ROUTES.on("GET", "/v1/groups", Role.READER)
def list_groups(conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[GroupView]:
    """A page of groups in order of id, after the id `marker`."""
    return conductor.scheduler.get_groups(context, marker, limit)


@ROUTES.on("GET", "/v1/groups/{group}", Role.READER)
def show_group(conductor: Conductor, context: Context, group: Name) -> GroupDetail:
    """One group, by name or id, with its members."""
    return conductor.scheduler.describe_group(context, group)


@ROUTES.on("DELETE", "/v1/groups/{group}", Role.MEMBER, 204)
def delete_group(conductor: Conductor, context: Context, group: Name) -> None:
    """Delete a group. Its members keep to its policy, and no new one can join."""
    conductor.scheduler.delete_group(context, group)
