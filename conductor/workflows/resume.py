"""What becomes of the operation in progress when an instance has followed its guest.

An operation that came back with a restore is over if the guest has since had an order of a later one. One that was
asked for after the restore, on an outdated record, begins again where the guest really is.
"""

from collections.abc import Callable

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.instances import ENDED, InstanceState, Operation
from roost.common.names import DISK_GB
from roost.conductor.state.instance import Following, Instance, MoveState, Phase
from roost.conductor.workflows import move
from roost.conductor.workflows.copies import Copy, drop_of, same_claim
from roost.conductor.workflows.transitions import end_operation

_ENDING = (Phase.RESTART, Phase.FINISH)


def resume_operation(old: Instance, new: Instance, best: Copy | None, new_id: Callable[[], str]) -> Instance:
    """`new` has the home that the survey found, and a move only if a resize awaits confirm or revert."""
    if not old.state.busy:
        unchanged = new.home is None or (same_claim(old.home, new.home) and new.power is old.power)
        return at_rest(new if unchanged else replace(new, failed=False, reason=None))
    if new.home is None:
        waiting = replace(old.attempt, in_line=False) if old.attempt and not old.attempt.selection else None
        return replace(new, state=InstanceState.SCHEDULING, attempt=waiting if waiting and not new.drops else None)
    if best and best.begun_at > old.begun_at:
        return _ended(replace(new, begun_at=best.begun_at), None)
    if old.move and old.move.phase in _ENDING:
        went_back = old.home and drop_of(old, new.home)
        lost = (
            f"the guest on {old.home.node_name} is gone, so the one before it stays" if went_back and old.home else None
        )
        return _ended(new, lost or old.move.failure)
    # Once a reboot has stopped the guest, following it starts it again.
    rebooted = old.operation is Operation.REBOOT and best is not None and best.begun_at == old.begun_at
    if old.operation is Operation.CREATE or rebooted or _has_arrived(old, new, best):
        return _ended(new, None)
    if obstacle := _obstacle(old, new, best):
        return _ended(new, obstacle)
    return _begun_again(old, new, new_id) if old.move else new


def at_rest(instance: Instance) -> Instance:
    """The instance in the idle state that its guest and its move call for, with the outcome that it had."""
    if instance.move:
        return replace(instance, state=InstanceState.VERIFY)
    if instance.state in ENDED and instance.home is None:
        return instance
    ended = end_operation(instance)
    return replace(ended, failed=True, reason=instance.reason) if instance.failed and instance.reason else ended


def _ended(instance: Instance, failure: str | None) -> Instance:
    reason = f"{instance.operation} failed: {failure}" if failure else None
    return at_rest(replace(instance, failures=(), failed=bool(reason), reason=reason))


def _has_arrived(old: Instance, new: Instance, best: Copy | None) -> bool:
    """Whether the guest is where the move was to take it."""
    assert new.home and new.home.decision
    if old.move is None or same_claim(old.home, new.home):
        return False
    if old.operation is Operation.REVERT:
        return same_claim(old.move.former, new.home)
    if old.operation is Operation.RESIZE:
        return _shape(new) == (old.move.placing.resources, old.move.placing.extra_specs)
    if old.attempt and same_claim(old.attempt.selection, new.home):
        return True
    by_this_move = new.home.decision.request_id == old.request_id or (
        best is not None and best.begun_at == old.begun_at
    )
    return by_this_move or new.home.node in old.move.placing.force or old.operation is Operation.EVACUATE


def _obstacle(old: Instance, new: Instance, best: Copy | None) -> str | None:
    """Why the operation cannot begin again."""
    assert new.home
    if not (best and best.is_whole) and old.operation is not Operation.EVACUATE:
        return f"{new.home.node_name} does not show its guest with its disk"
    if old.operation is Operation.REVERT:
        return None if new.move else "the guest from before the resize is gone"
    if new.move:
        return "an earlier resize must first be confirmed or reverted"
    if old.operation is Operation.LIVE_MIGRATE and not _is_to_run(new):
        return "it is stopped, so it can only move cold"
    if old.operation is Operation.REBOOT and old.state is InstanceState.STOPPING and not _is_to_run(new):
        return "it is stopped"
    if old.move and old.operation is Operation.RESIZE:
        shrinks = old.move.placing.resources.get(DISK_GB, 0) < new.placing.resources.get(DISK_GB, 0)
        return "an earlier resize has made its disk larger, and a disk cannot shrink" if shrinks else None
    return None


def _begun_again(old: Instance, new: Instance, new_id: Callable[[], str]) -> Instance:
    assert old.move
    if old.operation is Operation.REVERT:
        again = move.revert(new, old.request_id)
    else:
        resizing = old.operation is Operation.RESIZE
        placing = old.move.placing if resizing else replace(new.placing, force=old.move.placing.force, avoid=())
        running = _is_to_run(new) if new.following else old.move.running
        state = MoveState(placing, old.move.kind, running, in_place=resizing, may_leave=old.move.may_leave)
        state = replace(state, recreate=old.move.recreate)
        again = move.begin(new, old.operation, state, old.request_id, new_id())
    return replace(again, following=new.following, failures=old.failures)


def _is_to_run(instance: Instance) -> bool:
    return instance.power is Power.RUNNING or instance.following is Following.CLAIM_AND_RESTART


def _shape(instance: Instance) -> tuple[object, object]:
    return instance.placing.resources, instance.placing.extra_specs
