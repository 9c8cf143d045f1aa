"""Stopping and starting a guest."""

from roost.common.instances import InstanceState
from roost.common.orders import Ack, Outcome, Verb
from roost.conductor.model import Instance
from roost.conductor.workflows.power import at_rest, heard
from roost.conductor.workflows.steps import Send, order_for


def next_step(instance: Instance) -> Send:
    def answered(ack: Ack) -> Instance:
        return at_rest(heard(instance, ack), None if ack.outcome is Outcome.DONE else ack.reason)

    home = instance.home
    assert home
    order = order_for(instance, Verb.STOP if instance.state is InstanceState.STOPPING else Verb.START, home)
    return Send(instance.agent_of(home), order, answered, lambda: at_rest(instance, f"{home.node_name} is fenced"))
