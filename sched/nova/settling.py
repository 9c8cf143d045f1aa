"""An allocation is `reserved` until Nova has recorded its guest, and `claimed` from then on.

While it is reserved it counts as a build, and holds the NUMA cells that Roost fitted it to. nova-compute then picks
its own, which show in the node's record, so the claim gives up Roost's.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.claims import ClaimState
from roost.sched.cache import Cache
from roost.sched.hosts import Follows, HostState
from roost.sched.ledger.records import Holding
from roost.sched.nova.computes import fact, in_cell
from roost.sched.nova.databases import INSTANCES

GIVE_UP_S = 600
"""After this long it is taken as recorded. The allocation itself stays, as in Placement."""
PER_ROUND = 500

Sightings = dict[str, sa.Row[Any]]


def unsettled(cache: Cache, cell: str) -> list[Holding]:
    hosts = cache.hosts
    busy = hosts.where("has reservations", lambda host: bool(_reserved(host)), Follows.CLAIMS) & in_cell(hosts, cell)
    return list(itertools.islice((each for row in busy.nonzero()[0] for each in _reserved(hosts.at(row))), PER_ROUND))


def look_up(connection: sa.Connection, holdings: Sequence[Holding]) -> Sightings:
    if not holdings:
        return {}
    wanted = INSTANCES.c.uuid.in_([holding.id for holding in holdings])
    return {row.uuid: row for row in connection.execute(sa.select(INSTANCES).where(wanted, INSTANCES.c.deleted == 0))}


def settle(cache: Cache, holdings: Sequence[Holding], sightings: Sightings, now: float) -> None:
    for holding in holdings:
        host, row = cache.hosts.by_id.get(holding.claim.node), sightings.get(holding.id)
        if host is None or cache.holdings.get(holding.id) != holding:
            continue
        overdue = now - holding.updated_at > GIVE_UP_S
        if overdue or (row is not None and row.node == fact(host, "nodename")):
            state = ClaimState.RESERVED if row is not None and row.task_state and not overdue else ClaimState.CLAIMED
            cache.put(replace(holding, state=state, claim=replace(holding.claim, cells=(), emulator_cpus=())))


def _reserved(host: HostState) -> list[Holding]:
    return [holding for holding in host.holdings if holding.state is ClaimState.RESERVED]
