"""The copies of an instance that its agents have, and which of them is the newest."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from roost.common.claims import ClaimState, Power
from roost.common.orders import Outcome, Verb
from roost.common.reports import ClaimStatus
from roost.common.requests import Selection
from roost.common.views import ClaimDetail
from roost.conductor.state.guest_record import GuestRecord
from roost.conductor.state.instance import Drop, Instance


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
    def is_whole(self) -> bool:
        has_disks = self.detail is None or self.detail.has_disks
        return self.held.state is ClaimState.CLAIMED and self.guest is not None and has_disks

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
    return copy.is_superseded or (drop is not None and (drop.after is None or copy.last_order <= drop.after))


def newest(instance: Instance, survey: SurveyResult) -> Copy | None:
    """The copy that the instance is to follow: one that runs, or else the one with the latest order.

    None if no agent has a whole copy, or if the home is silent and nothing shows that another copy is newer.
    """
    whole = [copy for copy in survey.copies if copy.is_whole]
    # If a build was done twice, the one that the database has lost came first, and has the owner's data.
    twins = all(copy.record and not copy.record.source for copy in whole)

    def rank(copy: Copy) -> tuple[bool, bool, bool, int, bool]:
        lost = not instance.knows(copy.where.claim, copy.where.node)
        running, later = copy.guest is Power.RUNNING, lost or _is_later(instance, copy)
        return not is_retired(instance, copy), running, twins and lost, copy.serial, later

    best = max(whole, key=rank, default=None)
    if best and instance.home and instance.home.node in survey.silent and best.guest is not Power.RUNNING:
        known = instance.last_orders.get(instance.home.claim, instance.serial)
        newer = best.serial > known if best.serial >= 0 else not instance.knows(best.where.claim, best.where.node)
        return best if newer and not best.is_superseded else None
    return best


def must_wait(instance: Instance, survey: SurveyResult, best: Copy | None) -> bool:
    """Whether a driver is at work on the instance, or a node that may still be on could have a newer copy."""
    if any(copy.is_busy for copy in survey.copies):
        return True
    if best and best.guest is Power.RUNNING:
        return False
    doubtful = (where for where in survey.others if survey.silent.get(where.node) is False)
    return any(not drop_of(instance, where) and not (best and same_claim(instance.home, where)) for where in doubtful)


def _is_later(instance: Instance, copy: Copy) -> bool:
    """For copies with no serial: whether it is the destination of the instance's move, or else its home."""
    if instance.attempt and instance.attempt.selection:
        return same_claim(instance.attempt.selection, copy.where)
    return same_claim(instance.home, copy.where)
