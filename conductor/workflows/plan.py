"""Chooses the workflow for an instance."""

from roost.common.instances import InstanceState
from roost.conductor.model import Instance
from roost.conductor.workflows import build, delete
from roost.conductor.workflows.steps import Step


def has_work(instance: Instance) -> bool:
    return instance.state in (InstanceState.SCHEDULING, InstanceState.BUILDING, InstanceState.DELETING)


def next_step(instance: Instance, now: float, max_attempts: int) -> Step:
    """For an instance that has work."""
    if instance.state is InstanceState.DELETING:
        return delete.next_step(instance, now)
    return build.next_step(instance, now, max_attempts)
