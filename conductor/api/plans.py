"""Routes for plans."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.planning.limits import AT_ONCE, HOLD_S
from roost.common.planning.plans import AtOnce, HoldTime, Loss, LossReport, PlanRequest, PlanView
from roost.common.wire import Name, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class Applying(Value, frozen=True):
    at_once: AtOnce = AT_ONCE
    hold: HoldTime = HOLD_S


@ROUTES.on("POST", "/v1/losses", Role.AUDITOR)
def plan_loss(conductor: Conductor, context: Context, body: Loss) -> LossReport:
    """Which instances would find no room if some nodes were lost. It changes nothing."""
    return conductor.plans.plan_loss(context, body)


@ROUTES.on("POST", "/v1/plans", Role.ADMIN, 201)
def create_plan(conductor: Conductor, context: Context, body: PlanRequest) -> PlanView:
    """Make and store a plan. Nothing moves until it is applied."""
    return conductor.plans.create_plan(context, body)


@ROUTES.on("GET", "/v1/plans", Role.AUDITOR)
def list_plans(conductor: Conductor, context: Context) -> list[PlanView]:
    """The stored plans, newest first, without their moves."""
    return conductor.plans.get_plans(context)


@ROUTES.on("GET", "/v1/plans/{plan}", Role.AUDITOR)
def show_plan(conductor: Conductor, context: Context, plan: Name, moves: bool = True) -> PlanView:
    """One plan, by its id or the start of that, with its progress."""
    return conductor.plans.get_plan(context, plan, moves)


@ROUTES.on("POST", "/v1/plans/{plan}/apply", Role.ADMIN, 202)
def apply_plan(conductor: Conductor, context: Context, plan: Name, body: Applying) -> PlanView:
    """Begin a plan's moves, or go on with them. Its room is held until `hold` seconds after the last."""
    return conductor.plans.apply_plan(context, plan, body.at_once, body.hold)


@ROUTES.on("POST", "/v1/plans/{plan}/cancel", Role.ADMIN, 202)
def cancel_plan(conductor: Conductor, context: Context, plan: Name) -> PlanView:
    """Begin no more of a plan's moves, and give up the room that it holds."""
    return conductor.plans.cancel_plan(context, plan)
