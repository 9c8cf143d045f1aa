"""Deleting an instance, in whatever state: drop every claim that it has or may have, then forget it."""

from collections.abc import Sequence

from msgspec.structs import replace

from roost.common.instances import InstanceState, Operation
from roost.common.requests import Selection
from roost.conductor.state.instance import Drop, DropCause, Instance, awaiting_fence, next_drop
from roost.conductor.workflows.attempts import out_of_line
from roost.conductor.workflows.drop import drop_step, with_unknown_dropped
from roost.conductor.workflows.instructions import Become, Find, Instruction
from roost.conductor.workflows.transitions import begin_operation


def begin(instance: Instance, request_id: str) -> Instance:
    """Every drop now deletes the disks, because any of the claims may be the last to be dropped."""
    if instance.end:
        return replace(instance, end=None, config="", operation=Operation.DELETE, request_id=request_id)
    if instance.state is InstanceState.DELETING:
        return instance
    instance = out_of_line(instance)
    instance = begin_operation(instance, Operation.DELETE, InstanceState.DELETING, request_id)
    drops = (
        *(Drop(where, of_home=where is instance.home, cause=DropCause.DELETED) for where in instance.in_use),
        *(_ordered_by_owner(drop) for drop in instance.drops),
    )
    return replace(
        instance,
        config="",
        batch=None,
        following=None,
        home=None,
        move=None,
        notice=None,
        attempt=instance.attempt if instance.attempt and not instance.attempt.selection else None,
        drops=drops,
    )


def _ordered_by_owner(drop: Drop) -> Drop:
    parked = drop.parked and not drop.awaits_home
    return replace(
        drop, cause=DropCause.DELETED, keep_disks=False, serial=drop.serial + 1, parked=parked, awaits_home=False
    )


def next_step(instance: Instance, now: float) -> Instruction | None:
    def looked_up(found: Sequence[Selection]) -> Instance:
        # If the ledger lacks the claim, a late request may still reserve it. No order will follow, so it lapses.
        return with_unknown_dropped(replace(instance, attempt=None), found)

    if instance.attempt:
        return Find(looked_up, withdraw=instance.attempt.claim)
    if drop := next_drop(instance):
        return drop_step(instance, drop, now)
    if not instance.drops:
        return Become(None)
    waiting = awaiting_fence(instance)
    return None if waiting == instance else Become(waiting)
