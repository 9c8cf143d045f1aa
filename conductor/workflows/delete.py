"""Deleting an instance, in whatever state: drop every claim that it has or may have, then forget it."""

from msgspec.structs import replace

from roost.common.instances import InstanceState
from roost.common.requests import Selection
from roost.conductor.model import Instance
from roost.conductor.workflows.dropping import drop_step, with_drop
from roost.conductor.workflows.steps import Become, Find, Step


def begin(instance: Instance, request_id: str) -> Instance:
    if instance.state is InstanceState.DELETING:
        return instance
    known = [instance.home, instance.attempt.selection if instance.attempt else None]
    instance = replace(
        instance,
        state=InstanceState.DELETING,
        request_id=request_id,
        serial=instance.serial + 1,
        batch=None,
        home=None,
        attempt=instance.attempt if instance.attempt and not instance.attempt.selection else None,
        reason=None,
    )
    for selection in filter(None, known):
        instance = with_drop(instance, selection)
    return instance


def next_step(instance: Instance, now: float) -> Step:
    def looked_up(found: Selection | None) -> Instance:
        # If it is not there, a late request may still reserve it. No order will follow, so that one lapses.
        settled = replace(instance, attempt=None)
        return with_drop(settled, found) if found else settled

    if instance.attempt:
        return Find(instance.attempt.claim, looked_up)
    if instance.drops:
        return drop_step(instance, instance.drops[0], now)
    return Become(None)
