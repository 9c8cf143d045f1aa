"""The copies of an instance that its agents have, and which of them is the newest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roost.common.claims import ClaimState, Power
from roost.common.orders import Outcome, Verb
from roost.common.reports import ClaimStatus
from roost.common.requests import Selection
from roost.common.views import ClaimDetail
from roost.conductor.state.guest_record import GuestRecord
from roost.conductor.state.instance import Drop, DropCause, Instance


class Copy(NamedTuple):
    """What an agent has of one claim."""

    where: Selection
    held: ClaimStatus
    guest: Power | None
    """As the driver shows it now, or None if it has no guest."""
    detail: ClaimDetail | None
    """None from an agent of the first release."""
    record: GuestRecord | None

    @property
    def is_diskless(self) -> bool:
        return self.guest is not None and self.detail is not None and not self.detail.has_disks

    @property
    def is_whole(self) -> bool:
        return self.held.state is ClaimState.CLAIMED and self.guest is not None and not self.is_diskless

    @property
    def is_running(self) -> bool:
        return self.held.state is ClaimState.CLAIMED and self.guest is Power.RUNNING

    @property
    def is_busy(self) -> bool:
        return self.held.state is ClaimState.CLAIMED and bool(self.detail and self.detail.outcome is Outcome.PENDING)

    @property
    def last_order(self) -> int:
        return self.detail.serial if self.detail else -1

    @property
    def serial(self) -> int:
        """Its place in the instance's history. The guest's record gives one even if the journal was lost."""
        return max(self.last_order, self.record.serial if self.record else -1)

    @property
    def begun_at(self) -> float:
        """When the operation of its last order began, or 0."""
        return self.detail.purpose.begun_at if self.detail and self.detail.purpose else 0

    @property
    def is_superseded(self) -> bool:
        return bool(self.detail and self.detail.purpose and self.detail.purpose.superseded)

    @property
    def is_interrupted(self) -> bool:
        """Whether the guest is stopped only because an operation has got half way."""
        if not (self.detail and self.detail.purpose and self.detail.purpose.resume):
            return False
        return self.detail.purpose.verb in (Verb.STOP, Verb.SEND) or self.detail.outcome is not Outcome.DONE

    def has_left_for(self, other: Selection) -> bool:
        """Whether its last order handed the guest over to that claim, which is then newer whatever its journal says."""
        purpose = self.detail.purpose if self.detail else None
        return purpose is not None and purpose.verb in (Verb.STOP, Verb.SEND) and purpose.key == other.claim


class SurveyResult(NamedTuple):
    copies: Sequence[Copy]
    others: Sequence[Selection]
    """The claims that the instance or the ledger knows, and that no agent has shown."""
    silent: Mapping[str, bool]
    """For each node whose agent has not answered, whether it is fenced."""


def same_claim(one: Selection | None, other: Selection) -> bool:
    """A restored ledger can give one id out on two nodes."""
    return one is not None and (one.claim, one.node) == (other.claim, other.node)


def drop_of(instance: Instance, where: Selection) -> Drop | None:
    return next((drop for drop in instance.drops if same_claim(drop.selection, where)), None)


def is_retired(instance: Instance, copy: Copy) -> bool:
    """Whether it was decided, in full knowledge of this copy, to drop it."""
    drop = drop_of(instance, copy.where)
    if copy.is_superseded or drop is None:
        return copy.is_superseded
    if copy.detail and copy.last_order < 0 and drop.unbuilt:  # the journal is lost, so only the guest can tell
        return not (copy.is_running or (copy.guest and drop.cause is DropCause.UNUSED))
    return drop.after is None or copy.last_order <= drop.after


def newest(instance: Instance, survey: SurveyResult) -> Copy | None:
    """The copy that the instance is to follow: one that runs, or else the one with the latest order.

    A guest that has lost its disk counts only while it runs, and only if no copy is whole. The result is None if there
    is no such copy, or if the home is silent and nothing shows that another copy is newer.
    """
    whole = [copy for copy in survey.copies if copy.is_whole]
    # If a build was done twice, the one that the database has lost came first, and has the owner's data.
    twins = all(copy.record and not copy.record.source for copy in whole)

    def rank(copy: Copy) -> tuple[bool, ...]:
        lost = not instance.knows(copy.where.claim, copy.where.node)
        replaced = any(copy.has_left_for(other.where) for other in whole)
        return not is_retired(instance, copy), copy.is_running, not replaced, twins and lost

    candidates = whole or [copy for copy in survey.copies if copy.is_running]
    best = max(candidates, key=lambda copy: (rank(copy), copy.serial, _is_later(instance, copy)), default=None)
    home = instance.home
    if best and home and home.node in survey.silent and not best.is_running:
        return best if _is_newer_than_home(instance, best, home) else None
    return best


def must_wait(instance: Instance, survey: SurveyResult, best: Copy | None) -> bool:
    """Whether a driver is at work on the instance, or a node that may still be on could have a newer copy."""
    if any(copy.is_busy for copy in survey.copies):
        return True
    if best and best.is_running:
        return False
    doubtful = (where for where in survey.others if survey.silent.get(where.node) is False)
    return any(not drop_of(instance, where) and not (best and same_claim(instance.home, where)) for where in doubtful)


def _is_newer_than_home(instance: Instance, copy: Copy, home: Selection) -> bool:
    drop = drop_of(instance, copy.where)
    if copy.has_left_for(home) or (is_retired(instance, copy) and not (drop and drop.cause is DropCause.FAILED)):
        return False
    if copy.serial < 0:
        return not instance.knows(copy.where.claim, copy.where.node)
    return copy.serial > instance.last_orders.get(home.claim, instance.serial)


def _is_later(instance: Instance, copy: Copy) -> bool:
    """For copies with no serial: whether the database has lost it, or else has it as the last place of the guest."""
    last = (instance.attempt and instance.attempt.selection) or instance.home
    return same_claim(last, copy.where) or not instance.knows(copy.where.claim, copy.where.node)
