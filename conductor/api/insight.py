"""Read-only routes for explain, capacity, the fleet map and recent refusals. They reserve nothing."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.insight import TOP, FleetMap, Forecast, Headroom, Top
from roost.common.instances import Placing
from roost.common.names import derive_id
from roost.common.requests import Refusal, Request
from roost.common.wire import Name
from roost.conductor.actions.conductor import Conductor
from roost.conductor.workflows.attempts import request_for

ROUTES = Routes()


@ROUTES.on("POST", "/v1/explain", Role.READER)
def explain(
    conductor: Conductor, context: Context, body: Placing, node: Name | None = None, top: Top = TOP
) -> Forecast:
    """Where one instance would go, or why it would be refused. `node` asks how that node fares, for admins."""
    request = _request(conductor, context, body)
    return conductor.scheduler.explain_request(context, request, node, top)


@ROUTES.on("POST", "/v1/capacity", Role.ADMIN)
def count_capacity(conductor: Conductor, context: Context, body: Placing) -> Headroom:
    """How many more instances of a shape can be placed, and what runs out first."""
    return conductor.scheduler.count_capacity(context, _request(conductor, context, body))


@ROUTES.on("GET", "/v1/fleet", Role.ADMIN)
def map_fleet(conductor: Conductor, context: Context) -> FleetMap:
    """The zone, state, capacity and use of every node, as parallel lists."""
    return conductor.scheduler.get_fleet_map(context)


@ROUTES.on("GET", "/v1/refusals", Role.ADMIN)
def list_refusals(conductor: Conductor, context: Context) -> list[Refusal]:
    """The last requests that one scheduler has refused since it started, newest first."""
    return conductor.scheduler.get_refusals(context)


def _request(conductor: Conductor, context: Context, asked: Placing) -> Request:
    placing, group = conductor.instances.resolve(context, asked)
    return request_for(placing, group, context.project, context.user_id or "", derive_id("trial"))
