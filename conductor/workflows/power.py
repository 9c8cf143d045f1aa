"""Operations that are a single order to the instance's agent, such as stop and start."""

from roost.common.instances import OPERATIONS
from roost.common.orders import Ack, Outcome, Verb
from roost.conductor.state.instance import Instance
from roost.conductor.workflows.instructions import Send, order_for
from roost.conductor.workflows.transitions import apply_ack, end_operation


def next_step(instance: Instance) -> Send:
    def answered(ack: Ack) -> Instance:
        return end_operation(apply_ack(instance, ack), None if ack.outcome is Outcome.DONE else ack.reason)

    home = instance.home
    verb = OPERATIONS[instance.operation].verb
    assert home and verb
    order = order_for(instance, verb, home, resume=verb is Verb.START)
    return Send(
        instance.agent_of(home), order, answered, lambda: end_operation(instance, f"{home.node_name} is fenced")
    )
