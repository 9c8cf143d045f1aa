"""Routes for rolling maintenance and recovery."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.planning.recovery import PowerStatus, RecoveryView
from roost.common.planning.rolls import Roll, RollProgress
from roost.common.wire import Name, Uuid, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class TakingRoll(Value, frozen=True):
    runner: Uuid


class SavingRoll(TakingRoll, frozen=True):
    progress: RollProgress
    release: bool = False


@ROUTES.on("POST", "/v1/aggregates/{aggregate}/roll", Role.ADMIN)
def take_roll(conductor: Conductor, context: Context, aggregate: Name, body: TakingRoll) -> Roll:
    """Begin or resume an aggregate's roll, unless another runner has it."""
    return conductor.rolls.take_roll(context, aggregate, body.runner)


@ROUTES.on("PUT", "/v1/aggregates/{aggregate}/roll", Role.ADMIN, 204)
def save_roll(conductor: Conductor, context: Context, aggregate: Name, body: SavingRoll) -> None:
    """Store a roll's progress, and renew its lease or give it up. One that is released with no progress ends."""
    conductor.rolls.save_roll(context, aggregate, body.runner, body.progress, body.release)


@ROUTES.on("GET", "/v1/recoveries", Role.AUDITOR)
def list_recoveries(conductor: Conductor, context: Context) -> list[RecoveryView]:
    """The last recovery of each node, newest first."""
    return conductor.recoverer.get_recoveries(context)


@ROUTES.on("POST", "/v1/nodes/{node}/recover", Role.ADMIN, 202)
def recover_node(conductor: Conductor, context: Context, node: Name) -> RecoveryView:
    """Power off, fence and evacuate a node that is down, whatever holds its recovery back."""
    return conductor.recoverer.recover_node(context, node)


@ROUTES.on("GET", "/v1/nodes/{node}/power", Role.ADMIN)
def get_power_status(conductor: Conductor, context: Context, node: Name) -> PowerStatus:
    """Ask a node's fence device whether the node is on."""
    return conductor.recoverer.get_power_status(context, node)
