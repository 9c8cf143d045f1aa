"""Stopping, starting and rebooting a guest. A reboot is a stop and then a start."""

from msgspec.structs import replace

from roost.common.instances import OPERATIONS, InstanceState
from roost.common.orders import Ack, Outcome, Verb
from roost.conductor.state.instance import Instance
from roost.conductor.workflows.drop import drop_step
from roost.conductor.workflows.instructions import Instruction, Send, order_for
from roost.conductor.workflows.transitions import apply_ack, end_operation, noting_exit

_VERBS = {InstanceState.STOPPING: Verb.STOP, InstanceState.STARTING: Verb.START}


def next_step(instance: Instance, now: float) -> Instruction:
    home, verb = instance.home, _VERBS[instance.state]
    assert home
    for drop in instance.drops if verb is Verb.START else ():
        if drop.may_run and not (drop.parked or drop.acknowledged):
            return drop_step(instance, drop, now)
    last = OPERATIONS[instance.operation].then or instance.state

    def answered(ack: Ack) -> Instance:
        after = apply_ack(instance, ack)
        if ack.outcome is not Outcome.DONE:
            return end_operation(after, ack.reason)
        if instance.state is not last:
            return replace(after, state=last, serial=after.serial + 1)
        return noting_exit(end_operation(after)) if verb is Verb.START else end_operation(after)

    order = order_for(instance, verb, home, resume=last is InstanceState.STARTING)
    return Send(
        instance.agent_of(home), order, answered, lambda: end_operation(instance, f"{home.node_name} is fenced")
    )
