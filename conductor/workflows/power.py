"""Stopping and starting a guest, and the state that an instance rests in, which follows from its guest."""

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import InstanceState, Operation
from roost.common.orders import Ack, Outcome, Verb
from roost.conductor.model import Instance
from roost.conductor.workflows.steps import Send, order_for

_STATES = {Power.RUNNING: InstanceState.ACTIVE, Power.STOPPED: InstanceState.STOPPED}
_SURPRISES = {Power.STOPPED: "the guest stopped without an order", Power.MISSING: "the guest has vanished"}


def begun(instance: Instance, operation: Operation, state: InstanceState, request_id: str) -> Instance:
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
    )


def heard(instance: Instance, ack: Ack) -> Instance:
    """Take in what the agent of its home says of the guest."""
    if ack.outcome is Outcome.REFUSED:
        return replace(instance, power=Power.MISSING)
    return replace(instance, power=at_home(ack.power), power_at=(ack.epoch, ack.seq))


def at_home(power: Power) -> Power:
    """A home has had a guest, even if a power cut made its journal forget that."""
    return Power.MISSING if power is Power.NONE else power


def at_rest(instance: Instance, failure: str | None = None) -> Instance:
    """The operation is over."""
    state = _STATES.get(instance.power, InstanceState.ERROR)
    reason = f"{instance.operation} failed: {failure}" if failure else None
    if state is InstanceState.ERROR and not reason:
        reason = _SURPRISES[Power.MISSING]
    return replace(instance, state=state, move=None, failures=(), failed=bool(reason), reason=reason)


def sighted(instance: Instance, power: Power, at: tuple[int, int]) -> Instance:
    """The guest of an instance at rest has changed by itself."""
    state = instance.state if instance.move else _STATES.get(power, InstanceState.ERROR)
    reason = _SURPRISES.get(power)
    return replace(
        instance, state=state, power=power, power_at=at, reason=reason, failed=instance.failed and bool(reason)
    )


def next_step(instance: Instance) -> Send:
    def answered(ack: Ack) -> Instance:
        return at_rest(heard(instance, ack), None if ack.outcome is Outcome.DONE else ack.reason)

    home = instance.home
    assert home
    order = order_for(instance, Verb.STOP if instance.state is InstanceState.STOPPING else Verb.START, home)
    return Send(instance.agent_of(home), order, answered, lambda: at_rest(instance, f"{home.node_name} is fenced"))
