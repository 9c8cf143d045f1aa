"""Confirms Nova's allocations: each is `reserved` until Nova has recorded its instance, and then `claimed`.

A reserved allocation counts as a build, and holds the NUMA cells that Roost fitted it to. nova-compute then picks the
cells itself and reports them in `compute_nodes`, so the claim releases the cells that Roost picked.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.claims import ClaimState
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Follows, HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.computes import fact, in_cell
from roost.sched.nova.db.databases import INSTANCES

GIVE_UP_S = 600
"""After this long, a reservation is confirmed without Nova's record. The allocation stays, as in Placement."""
PER_ROUND = 500

InstanceRows = dict[str, sa.Row[Any]]


def unconfirmed(cache: Cache, cell: str) -> list[ClaimRecord]:
    hosts = cache.hosts
    busy = hosts.where("has reservations", lambda host: bool(_reserved(host)), Follows.CLAIMS) & in_cell(hosts, cell)
    return list(itertools.islice((each for row in busy.nonzero()[0] for each in _reserved(hosts.at(row))), PER_ROUND))


def look_up(connection: sa.Connection, records: Sequence[ClaimRecord]) -> InstanceRows:
    if not records:
        return {}
    wanted = INSTANCES.c.uuid.in_([record.id for record in records])
    return {row.uuid: row for row in connection.execute(sa.select(INSTANCES).where(wanted, INSTANCES.c.deleted == 0))}


def confirm(cache: Cache, records: Sequence[ClaimRecord], rows: InstanceRows, now: float) -> None:
    for record in records:
        host, row = cache.hosts.by_id.get(record.claim.node), rows.get(record.id)
        if host is None or cache.claims.get(record.id) != record:
            continue
        overdue = now - record.updated_at > GIVE_UP_S
        if overdue or (row is not None and row.node == fact(host, "nodename")):
            building = row is not None and row.task_state and not overdue
            unpinned = replace(record, claim=replace(record.claim, cells=(), emulator_cpus=()))
            advance(cache, ClaimEvent.AMEND if building else ClaimEvent.NOVA_CONFIRM, unpinned)


def _reserved(host: HostState) -> list[ClaimRecord]:
    return [record for record in host.claims if record.state is ClaimState.RESERVED]
