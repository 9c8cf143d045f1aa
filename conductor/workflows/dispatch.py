"""Chooses the workflow for an instance."""

from roost.common.instances import InstanceState
from roost.conductor.state.instance import Instance, next_drop
from roost.conductor.workflows import build, delete, end, follow, move, power
from roost.conductor.workflows.attempts import Retries
from roost.conductor.workflows.drop import drop_step
from roost.conductor.workflows.instructions import Instruction


def next_step(instance: Instance, now: float, retries: Retries) -> Instruction | None:
    if instance.following:
        return follow.next_step(instance, instance.following, now, retries.new_id)
    if instance.end:
        return end.next_step(instance, instance.end, now)
    match instance.state:
        case _ if instance.in_line:
            pass
        case InstanceState.STOPPED | InstanceState.VERIFY if instance.exited:
            return end.confirm_exit(instance)
        case InstanceState.PREEMPTED if instance.placing.queue and not next_drop(instance):
            return end.wait_again(instance)
        case InstanceState.SCHEDULING | InstanceState.BUILDING:
            return build.next_step(instance, now, retries)
        case InstanceState.MOVING:
            return move.next_step(instance, now, retries)
        case InstanceState.DELETING:
            return delete.next_step(instance, now)
        case state if state.busy:
            return power.next_step(instance, now)
    drop = next_drop(instance)
    return drop_step(instance, drop, now) if drop else None
