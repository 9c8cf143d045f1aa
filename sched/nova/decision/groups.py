"""Shows the ledger the members of a request's server group, which allocations do not name."""

import contextlib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from roost.common.claims import Claim
from roost.common.names import derive_id
from roost.common.resources import Writer
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.computes import fact
from roost.sched.nova.decision.filters import named
from roost.sched.nova.decision.translation import NovaRequest


def enrol_members(cache: Cache, call: NovaRequest) -> None:
    """Record the server group on members' allocations. Those that were imported, or that Nova wrote, lack it."""
    if group := call.request.group:
        for record in filter(None, map(cache.claims.get, call.spec.instance_group.members)):
            if record.writer is Writer.API and record.claim.group != group.id:
                advance(cache, ClaimEvent.AMEND, replace(record, claim=replace(record.claim, group=group.id)))


def unseen_members(cache: Cache, call: NovaRequest) -> Iterator[ClaimRecord]:
    """Placeholder claims for group members on hosts where only their migration has an allocation.

    A request that moves an instance gets none, because Nova lists that instance's own host among the group's hosts.
    """
    spec, group = call.spec, call.request.group
    if not group or not spec.instance_group.hosts or spec.requested_destination.cell.uuid:
        return
    nodes = filter(None, (cache.hosts.by_id.get(claim.node) for claim in cache.in_group.members(group.id)))
    for name in set(spec.instance_group.hosts) - {fact(host, "host") for host in nodes}:
        for row in named(cache.hosts, "host", [name]).nonzero()[0][:1]:
            key = derive_id("member on", name)
            yield ClaimRecord(Claim(key, key, cache.hosts.at(row).id, {}, group=group.id), writer=Writer.API)


@contextlib.contextmanager
def assuming(cache: Cache, records: Sequence[ClaimRecord]) -> Iterator[None]:
    with cache.trial():
        admit(cache, ClaimEvent.ALLOCATE, records)
        yield
