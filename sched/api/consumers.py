"""Shows claims as Placement's consumers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roost.common.claims import Allocations, ClaimState, add_usage, charge
from roost.common.resources import Writer
from roost.sched.claims.consumers import (
    NOBODY,
)
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord

UNKNOWN_TYPE = "unknown"


class Consumer(NamedTuple):
    """A claim as this API shows it."""

    id: str
    allocations: Allocations
    project: str
    user: str
    generation: int
    consumer_type: str
    updated_at: float


def overlapping(cache: Cache, record: ClaimRecord) -> list[ClaimRecord]:
    """The claims that are charged together with this one, itself included."""
    if record.writer is Writer.API:
        return [record]
    return [cache.claims[claim.id] for claim in cache.of_instance[record.claim.instance]]


def as_consumers(together: Sequence[ClaimRecord]) -> list[Consumer]:
    """Consumers for claims that are charged together. Each shows only what it adds to the claims before it."""
    if len(together) == 1:
        return [_consumer(together[0], together[0].claim.allocations)]
    ids = {record.id for record in together}
    ordered = sorted(together, key=lambda r: (r.claim.copy_of in ids, r.state is ClaimState.RESERVED, r.deadline, r.id))
    claims, found = [record.claim for record in ordered], []
    for place, record in enumerate(ordered):
        excess: Allocations = {}
        add_usage(excess, charge(claims[: place + 1]), +1)
        add_usage(excess, charge(claims[:place]), -1)
        if excess:
            found.append(_consumer(record, excess))
    return found


def all_as_consumers(records: Iterable[ClaimRecord]) -> list[Consumer]:
    """Consumers for a list of claims. With each claim, the list must have the claims that overlap it."""
    groups: dict[tuple[Writer, str], list[ClaimRecord]] = {}
    for record in records:
        key = record.id if record.writer is Writer.API else record.claim.instance
        groups.setdefault((record.writer, key), []).append(record)
    return [consumer for together in groups.values() for consumer in as_consumers(together)]


def _consumer(record: ClaimRecord, allocations: Allocations) -> Consumer:
    claim = record.claim
    kind = "INSTANCE" if record.writer is Writer.AGENT else record.consumer_type or UNKNOWN_TYPE
    project, user = claim.project or NOBODY, claim.user or NOBODY
    return Consumer(claim.id, allocations, project, user, record.generation, kind, record.updated_at)
