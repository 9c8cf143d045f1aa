"""How an operation begins and ends. The state that an instance then rests in follows from its guest's power."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.orders import Ack, Outcome
from roost.conductor.state.instance import Instance

_STATES = {Power.RUNNING: InstanceState.ACTIVE, Power.STOPPED: InstanceState.STOPPED}
_SURPRISES = {Power.STOPPED: "the guest stopped without an order", Power.MISSING: "the guest has vanished"}


def begin_operation(instance: Instance, operation: Operation, state: InstanceState, request_id: str) -> Instance:
    """What every operation starts from."""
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
        drops=tuple(replace(drop, error="") for drop in instance.drops),
    )


def apply_ack(instance: Instance, ack: Ack) -> Instance:
    """Take in what the agent of its home says of the guest."""
    if ack.outcome is Outcome.REFUSED:
        return replace(instance, power=Power.MISSING)
    return replace(instance, power=at_home(ack.power), power_at=(ack.epoch, ack.seq))


def at_home(power: Power) -> Power:
    """A home has had a guest, even if a power cut made its journal forget that."""
    return Power.MISSING if power is Power.NONE else power


def end_operation(instance: Instance, failure: str | None = None) -> Instance:
    """The operation is over."""
    state = _STATES.get(instance.power, InstanceState.ERROR)
    reason = f"{instance.operation} failed: {failure}" if failure else None
    if state is InstanceState.ERROR and not reason:
        reason = _SURPRISES[Power.MISSING]
    return replace(instance, state=state, move=None, failures=(), failed=bool(reason), reason=reason)


def apply_power_report(instance: Instance, power: Power, at: tuple[int, int]) -> Instance:
    """The guest of an instance at rest has changed by itself."""
    state = instance.state if instance.move else _STATES.get(power, InstanceState.ERROR)
    reason = _SURPRISES.get(power)
    return replace(
        instance, state=state, power=power, power_at=at, reason=reason, failed=instance.failed and bool(reason)
    )
