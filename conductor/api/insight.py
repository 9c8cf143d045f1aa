"""Read-only routes for explain, capacity, the fleet map and recent refusals. They reserve nothing."""

from msgspec.structs import replace

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.insight import TOP, FleetMap, Forecast, Headroom, Top
from roost.common.instances import ProjectPlacing
from roost.common.names import derive_id
from roost.common.requests import Refusal, Request
from roost.common.wire import Name, Text
from roost.conductor.actions.refusals import find_refusals
from roost.conductor.core import Conductor
from roost.conductor.workflows.attempts import request_for

ROUTES = Routes()


@ROUTES.on("POST", "/v1/explain", Role.READER)
def explain(
    conductor: Conductor,
    context: Context,
    body: ProjectPlacing,
    node: Name | None = None,
    top: Top = TOP,
    nova: bool = False,
) -> Forecast:
    """Where one instance would go, or why it would be refused. `node` asks how that node fares, for admins."""
    if conductor.nova.is_meant(context, nova):
        return conductor.nova.quick.explain_for_nova(context, body, node, top)
    answer = conductor.scheduler.explain_request(context, _request(conductor, context, body), node, top)
    names = conductor.projects.names_of(each.instance for each in answer.victims)
    return replace(answer, victims=[replace(each, name=names.get(each.instance, "")) for each in answer.victims])


@ROUTES.on("POST", "/v1/capacity", Role.AUDITOR)
def count_capacity(conductor: Conductor, context: Context, body: ProjectPlacing, nova: bool = False) -> Headroom:
    """How many more instances of a shape can be placed, and what runs out first."""
    if conductor.nova.is_meant(context, nova):
        return conductor.nova.quick.count_for_nova(context, body)
    return conductor.scheduler.count_capacity(context, _request(conductor, context, body))


@ROUTES.on("GET", "/v1/fleet", Role.AUDITOR)
def map_fleet(conductor: Conductor, context: Context) -> FleetMap:
    """The zone, state, capacity and use of every node, as parallel lists."""
    return conductor.scheduler.get_fleet_map(context)


@ROUTES.on("GET", "/v1/refusals", Role.AUDITOR)
def list_refusals(conductor: Conductor, context: Context, search: Text = "") -> list[Refusal]:
    """The latest refusals, newest first. `search` is part of an instance, user, project, flavor or request id."""
    return find_refusals(context, search, conductor.scheduler, conductor.history, conductor.nova)


def _request(conductor: Conductor, context: Context, asked: ProjectPlacing) -> Request:
    context = context.acting_in(asked.project)
    placing, group = conductor.instances.resolve(context, asked)
    return request_for(placing, group, context.project, context.user_id or "", derive_id("trial"))
