"""Chooses the workflow for an instance."""

from roost.common.instances import InstanceState
from roost.conductor.state.instance import Instance, next_drop
from roost.conductor.workflows import build, delete, follow, move, power
from roost.conductor.workflows.attempts import Retries
from roost.conductor.workflows.drop import drop_step
from roost.conductor.workflows.instructions import Instruction


def next_step(instance: Instance, now: float, retries: Retries) -> Instruction | None:
    if instance.following:
        return follow.next_step(instance, instance.following, now, retries.new_id)
    match instance.state:
        case InstanceState.SCHEDULING | InstanceState.BUILDING:
            return build.next_step(instance, now, retries)
        case InstanceState.MOVING:
            return move.next_step(instance, now, retries)
        case InstanceState.DELETING:
            return delete.next_step(instance, now)
        case state if state.busy:
            return power.next_step(instance)
    drop = next_drop(instance)
    return drop_step(instance, drop, now) if drop else None
