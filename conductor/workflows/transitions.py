"""How an operation begins and ends. Afterwards, the instance's state follows from its guest's power state."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.orders import Ack, Outcome
from roost.conductor.state.instance import Following, Instance

_STATES = {Power.RUNNING: InstanceState.ACTIVE, Power.STOPPED: InstanceState.STOPPED}
_UNEXPECTED_POWER_REASONS = {
    Power.STOPPED: "the guest stopped without an order",
    Power.MISSING: "the guest has vanished",
}


def begin_operation(instance: Instance, operation: Operation, state: InstanceState, request_id: str) -> Instance:
    """Set the new operation, and clear the errors of the previous one."""
    return replace(
        instance,
        operation=operation,
        state=state,
        request_id=request_id,
        serial=instance.serial + 1,
        failed=False,
        failures=(),
        reason=None,
        explanation=None,
        error_code=None,
        exited=False,
        drops=tuple(replace(drop, error="") for drop in instance.drops),
        last_orders={where.claim: instance.last_orders.get(where.claim, instance.serial) for where in instance.in_use},
        following=instance.following and Following.SURVEY,  # an order of its own may be on its way
    )


def apply_ack(instance: Instance, ack: Ack) -> Instance:
    """Record the guest's power state and status from an agent's `Ack`. A refusal means that the guest is missing."""
    if ack.outcome is Outcome.REFUSED:
        return replace(instance, power=Power.MISSING)
    return replace(instance, power=home_power(ack.power), power_at=(ack.epoch, ack.seq), status=ack.status)


def home_power(power: Power) -> Power:
    """A `home` claim has had a guest, so NONE means MISSING: a power failure made the journal lose the record."""
    return Power.MISSING if power is Power.NONE else power


def end_operation(instance: Instance, failure: str | None = None) -> Instance:
    """Set the idle state that matches the guest's power state, and record any failure."""
    state = _STATES.get(instance.power, InstanceState.ERROR)
    reason = f"{instance.operation} failed: {failure}" if failure else None
    if state is InstanceState.ERROR and not reason:
        reason = _UNEXPECTED_POWER_REASONS[Power.MISSING]
    return replace(instance, state=state, move=None, failures=(), failed=bool(reason), reason=reason)


def apply_power_report(instance: Instance, power: Power, at: tuple[int, int]) -> Instance:
    """Record a power state change that no order caused, on an idle instance."""
    state = instance.state if instance.move else _STATES.get(power, InstanceState.ERROR)
    reason = _UNEXPECTED_POWER_REASONS.get(power)
    failed = instance.failed and bool(reason)
    reported = replace(instance, state=state, power=power, power_at=at, reason=reason, failed=failed, exited=False)
    return noting_exit(reported) if instance.power is Power.RUNNING else reported


def noting_exit(instance: Instance) -> Instance:
    """Call it where the guest was meant to be running."""
    is_idle = instance.state in (InstanceState.STOPPED, InstanceState.VERIFY)
    if instance.placing.job and is_idle and instance.power is Power.STOPPED:
        return replace(instance, exited=True, failed=False, reason=None)
    return instance
