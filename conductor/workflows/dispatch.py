"""Chooses the workflow for an instance."""

from roost.common.instances import InstanceState
from roost.conductor.state.instance import Instance, next_drop
from roost.conductor.workflows import build, delete, move, power
from roost.conductor.workflows.drop import drop_step
from roost.conductor.workflows.instructions import Instruction


def next_step(instance: Instance, now: float, max_attempts: int) -> Instruction | None:
    match instance.state:
        case InstanceState.SCHEDULING | InstanceState.BUILDING:
            return build.next_step(instance, now, max_attempts)
        case InstanceState.MOVING:
            return move.next_step(instance, now, max_attempts)
        case InstanceState.DELETING:
            return delete.next_step(instance, now)
        case state if state.busy:
            return power.next_step(instance)
    drop = next_drop(instance)
    return drop_step(instance, drop, now) if drop else None
