"""An instance follows its guest (rule 23), once the nodes have shown that they know more than its record does.

    survey    The agents show their copies. The newest becomes the home, and each other claim gets a drop.
    claim     The home gets an order that changes nothing but its serial, so that all orders from before come too late.
    restart   If the guest was stopped only for a move, it is started once the other copies are gone.

Then the operation that was in progress begins again, unless the nodes have already got past it.
"""

from collections.abc import Callable

from msgspec.structs import replace

from roost.common.claims import ClaimState, Power
from roost.common.instances import InstanceState, Operation
from roost.common.orders import Ack, Verb
from roost.common.requests import Selection
from roost.common.resources import Kind
from roost.conductor.state.guest_record import GuestRecord, placing_of, record_of_attempt
from roost.conductor.state.instance import (
    Drop,
    DropCause,
    Following,
    Instance,
    MoveState,
    Phase,
    next_drop,
    share_disks,
)
from roost.conductor.workflows import copies
from roost.conductor.workflows.copies import Copy, SurveyResult, drop_of, is_retired, same_claim
from roost.conductor.workflows.drop import drop_step, needs_confirming, park
from roost.conductor.workflows.instructions import Instruction, Send, Survey, order_for
from roost.conductor.workflows.resume import at_rest, resume_operation
from roost.conductor.workflows.transitions import apply_ack

UNKNOWN_ORDERS = 1000
"""How far to raise the serial for an agent that does not tell its own. If it is still ahead, it is raised again."""


def next_step(instance: Instance, step: Following, now: float, new_id: Callable[[], str]) -> Instruction:
    if step is Following.SURVEY:
        return Survey(lambda survey: _surveyed(instance, survey, new_id))
    if step is Following.RESTART and (drop := next_drop(instance)):
        return drop_step(instance, drop, now)
    assert instance.home
    verb = Verb.START if step is Following.RESTART or instance.power is Power.RUNNING else Verb.STOP
    restarts = step is Following.CLAIM_AND_RESTART

    def ended(ack: Ack | None = None) -> Instance:
        after = apply_ack(instance, ack) if ack else instance
        after = replace(after, serial=instance.serial + 1, following=Following.RESTART if restarts and ack else None)
        return after if after.state.busy else at_rest(after)

    order = order_for(instance, verb, instance.home, resume=restarts or verb is Verb.START)
    return Send(instance.agent_of(instance.home), order, ended, ended)


def adopted(
    stray: Instance, survey: SurveyResult, record_of: Callable[[Copy], GuestRecord], name: str | None
) -> Instance | None:
    """An instance for the guest of one that the database lacks. None if no guest can be chosen now."""
    best = copies.newest(stray, survey)
    if best is None or copies.must_wait(stray, survey, best):
        return None
    record = record_of(best)
    named = replace(
        stray, name=name or record.name, placing=record.placing, group=record.group, firmware=record.firmware
    )
    return at_rest(_followed(named, survey, best))


def _surveyed(old: Instance, survey: SurveyResult, new_id: Callable[[], str]) -> Instance:
    best = copies.newest(old, survey)
    if copies.must_wait(old, survey, best):
        return old
    return resume_operation(old, _followed(old, survey, best), best, new_id)


def _followed(old: Instance, survey: SurveyResult, best: Copy | None) -> Instance:
    """The instance with its home in `best`, if there is one, and with a drop for each claim that it does not use."""
    serials = [copy.serial if copy.detail else old.serial + UNKNOWN_ORDERS for copy in survey.copies]
    new = replace(old, serial=max([old.serial, *serials]) + 1, attempt=None, batch=None, agents={}, exited=False)
    new = _at(new, old, best, survey) if best else _with_no_guest(new, survey)
    orders = {copy.where.claim: copy.last_order for copy in survey.copies if copy.where in new.in_use}
    new = replace(new, last_orders=old.last_orders | orders)
    held = {(copy.where.claim, copy.where.node): copy for copy in survey.copies}
    claims = (*(copy.where for copy in survey.copies), *survey.others)
    dropped = [where for where in claims if not any(same_claim(each, where) for each in new.in_use)]
    drops = tuple(
        _drop(new, old, each, held.get((each.claim, each.node)), survey, confirmable=bool(best and best.is_whole))
        for each in dropped
    )
    # Without a home nothing can confirm a drop. While the guest counts as missing, the watcher looks out for it.
    is_missing = new.home is None and any(drop.awaits_home for drop in drops)
    return replace(new, drops=drops, power=Power.MISSING if is_missing else new.power)


def _at(new: Instance, old: Instance, best: Copy, survey: SurveyResult) -> Instance:
    """Make `best` the home. A resize awaits confirm or revert for as long as the claim before it has its guest."""
    assert best.guest
    record = _record(old, best.where, best)
    restart = best.guest is Power.STOPPED and _is_to_run(old, best)
    verifying = None
    for former, copy in _usable(old, survey) if record.resized else ():
        if former.claim == record.source:
            placing, running = _record(old, former, copy).placing, restart or best.guest is Power.RUNNING
            verifying = MoveState(placing, placing.kind or Kind.VM, running, Phase.VERIFY, former=former)
    return replace(
        new,
        home=best.where,
        placing=record.placing,
        power=best.guest,
        power_at=(0, 0),
        move=verifying,
        following=Following.CLAIM_AND_RESTART if restart else Following.CLAIM,
    )


def _is_to_run(old: Instance, best: Copy) -> bool:
    """Whether a stopped guest was meant to run: by the operation in progress, or by the last that its agent saw."""
    if best.is_interrupted:
        return not (old.power is Power.STOPPED and is_retired(old, best))
    if not old.state.busy or (best.last_order >= 0 and best.begun_at != old.begun_at):
        return False
    return old.move.running if old.move else old.operation is Operation.CREATE


def _with_no_guest(new: Instance, survey: SurveyResult) -> Instance:
    """The home stays, with what its agent shows of its guest. So does the claim before a resize, if it is held."""
    held = {(copy.where.claim, copy.where.node): copy for copy in survey.copies}
    home, power, verifying = new.home, new.power, None
    if home and home.node not in survey.silent:
        copy = held.get((home.claim, home.node))
        home, power = copy.where if copy else home, (copy and copy.guest) or Power.MISSING
    if new.move and (former := new.move.former):
        copy = held.get((former.claim, former.node))
        if copy or former.node in survey.silent:
            verifying = replace(new.move, phase=Phase.VERIFY, former=copy.where if copy else former)
    return replace(new, home=home, power=power, move=verifying, following=None)


def _usable(old: Instance, survey: SurveyResult) -> list[tuple[Selection, Copy | None]]:
    """The claims that have a guest, or may have one on a silent node, and that are not to be dropped."""
    return [
        *((copy.where, copy) for copy in survey.copies if copy.is_whole and not is_retired(old, copy)),
        *((where, None) for where in survey.others if where.node in survey.silent and not drop_of(old, where)),
    ]


def _record(old: Instance, where: Selection, copy: Copy | None) -> GuestRecord:
    """What the instance is in this claim: as the database has it, else as the guest does, else as the claim shows."""
    former = old.move.former if old.move else None
    if same_claim(old.home, where):
        return GuestRecord(old.name, old.placing, source=former.claim if former else "", resized=bool(former))
    if old.move and same_claim(former, where):
        return GuestRecord(old.name, old.move.placing)
    if old.attempt and old.attempt.claim == where.claim:
        return record_of_attempt(old)
    if copy and copy.record:
        return copy.record
    assert where.decision
    if old.home is None or (old.home.decision and old.home.decision.resources == where.decision.resources):
        return GuestRecord(old.name, old.placing)
    shown = placing_of(where.decision)
    return GuestRecord(old.name, replace(old.placing, flavor=shown.flavor, resources=shown.resources))


def _drop(
    new: Instance, old: Instance, where: Selection, copy: Copy | None, survey: SurveyResult, *, confirmable: bool
) -> Drop:
    """The drop of a claim that is not in use. If it has had a guest and the home has none, it waits for the home."""
    before = drop_of(old, where)
    if where.node in survey.silent:
        in_use = any(same_claim(each, where) for each in old.in_use)
        after = old.last_orders.get(where.claim, old.serial) if in_use else -1
        drop = before or Drop(where, after=after, may_run=True)
    elif copy is None:
        drop = Drop(where, cause=DropCause.UNUSED, after=-1)
    else:
        decided = before.cause if before and is_retired(old, copy) and before.cause is not DropCause.UNUSED else None
        drop = Drop(where, cause=decided or DropCause.OUTDATED, after=copy.last_order if copy.detail else None)
        drop = replace(drop, may_run=copy.guest is Power.RUNNING, diskless=copy.is_diskless)
        unused = copy.guest is None and copy.held.power is Power.NONE and decided is not DropCause.MOVED
        if unused:
            drop = replace(drop, cause=DropCause.UNUSED)
        elif before:
            drop = replace(drop, successor=before.successor, confirmed=copy.held.state is not ClaimState.CLAIMED)
    is_first_build = new.home is None and old.operation is Operation.CREATE and old.state is not InstanceState.ERROR
    if is_first_build or (copy and copy.is_running and not confirmable):
        drop = replace(drop, cause=DropCause.ABANDONED)
    keep = any(share_disks(where, other) for other in new.in_use)
    serial = before.serial + 1 if before else 0
    drop = replace(drop, keep_disks=keep, serial=serial, parked=False, awaits_home=False, acknowledged=False)
    if not confirmable and needs_confirming(new, drop):
        return replace(park(new, drop), awaits_home=True)
    return park(new, drop) if survey.silent.get(where.node) else drop
