"""Reads the compute nodes and services of one Nova cell. After the first read, it fetches mostly changed rows."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from roost.common.errors import InvalidInput
from roost.common.logs import event
from roost.sched.nova.db.computes import Compute, ServiceStatus, parse_compute
from roost.sched.nova.db.databases import COMPUTE_NODES, SERVICES, fingerprint

LOG = logging.getLogger(__name__)

MARGIN_S = 3
"""How far back each read overlaps the last: for clock skew, and for rows committed after their timestamp."""
SWEEP = 50
"""How many nodes each round reads again even if unchanged, so that no change is missed for good."""
FORCED_DOWN = ServiceStatus("forced down in Nova")

_LIVE_NODE = COMPUTE_NODES.c.deleted == 0
_LIVE_SERVICE = sa.and_(SERVICES.c.deleted == 0, SERVICES.c.binary == "nova-compute")


class CellReader:
    """One thread calls `read`. Other threads may look up `computes` by key."""

    def __init__(self, cell: str) -> None:
        self.computes: dict[str, Compute] = {}
        self.stale: set[str] = set()
        """The nodes that have changed or been deleted since the caller last cleared this set."""
        self._cell = cell
        self._rows: dict[int, tuple[str, int]] = {}
        """By row id: the node's UUID, and a hash of the row."""
        self._of_host: defaultdict[str, set[str]] = defaultdict(set)
        self._services: frozenset[str] = frozenset()
        self._services_mark: object = None
        self._out_of_service: dict[str, ServiceStatus] = {}
        self._read_at: float | None = None
        self._swept_to = 0

    def read(self, connection: sa.Connection, now: float, down_time_s: float) -> None:
        self._read_nodes(connection, now)
        self._read_services(connection, now - down_time_s)

    def status(self, host: str) -> ServiceStatus:
        if host not in self._services:
            return ServiceStatus("Nova has no nova-compute service for it")
        return self._out_of_service.get(host, ServiceStatus())

    def nodes_of(self, host: str) -> set[str]:
        return self._of_host.get(host, set())

    def _read_nodes(self, connection: sa.Connection, now: float) -> None:
        table, nodes = COMPUTE_NODES, sa.select(COMPUTE_NODES).where(_LIVE_NODE)
        if self._read_at is not None:
            stamp = sa.func.coalesce(table.c.updated_at, table.c.created_at)
            self._take(connection.execute(nodes.where(stamp >= _moment(self._read_at - MARGIN_S))).all())
            swept = connection.execute(nodes.where(table.c.id > self._swept_to).order_by(table.c.id).limit(SWEEP)).all()
            self._swept_to = swept[-1].id if len(swept) == SWEEP else 0
            self._take(swept)
            self.stale.update(row.uuid for row in swept)
        if fingerprint(connection, table, _LIVE_NODE) != (len(self._rows), sum(self._rows)):
            rows = connection.execute(nodes).all()
            for number in self._rows.keys() - {row.id for row in rows}:
                self._drop(self._rows.pop(number)[0])
            self._take(rows)
        self._read_at = now

    def _take(self, rows: Sequence[sa.Row[Any]]) -> None:
        for row in rows:
            seen, before = (row.uuid, hash(tuple(row))), self._rows.get(row.id)
            if seen == before:
                continue
            self._rows[row.id] = seen
            try:
                compute = parse_compute(row, self._cell)
            except InvalidInput as error:
                event(LOG, "left out a compute node", logging.WARNING, node=row.uuid, cause=error.message)
                self._drop(row.uuid)
                continue
            if old := self.computes.get(row.uuid):
                self._of_host[old.host].discard(old.id)
            self.computes[compute.id] = compute
            self._of_host[compute.host].add(compute.id)
            self.stale.add(compute.id)

    def _drop(self, key: str) -> None:
        if old := self.computes.pop(key, None):
            self._of_host[old.host].discard(key)
            self.stale.add(key)

    def _read_services(self, connection: sa.Connection, silent_before: float) -> None:
        """Heartbeats change every row all the time, so only services that are down or disabled are fetched."""
        table, services, out_of_service = SERVICES, self._services, {}
        if (mark := fingerprint(connection, table, _LIVE_SERVICE)) != self._services_mark:
            services = frozenset(connection.scalars(sa.select(table.c.host).where(_LIVE_SERVICE)))
        heard = sa.func.coalesce(table.c.last_seen_up, table.c.created_at)
        idle = sa.or_(table.c.disabled == sa.true(), table.c.forced_down == sa.true(), heard < _moment(silent_before))
        for row in connection.execute(sa.select(table, heard.label("heard")).where(_LIVE_SERVICE, idle)):
            if (heard_at := row.heard.replace(tzinfo=UTC).timestamp()) < silent_before:
                out_of_service[row.host] = ServiceStatus("its nova-compute is down", heard_at)
            elif row.forced_down:
                out_of_service[row.host] = FORCED_DOWN
            else:
                out_of_service[row.host] = ServiceStatus(
                    f"disabled in Nova: {row.disabled_reason or 'no reason given'}"
                )
        changed = {host for host, _ in out_of_service.items() ^ self._out_of_service.items()}
        for host in changed if services is self._services else changed | (services ^ self._services):
            self.stale |= self.nodes_of(host)
        self._services, self._services_mark, self._out_of_service = services, mark, out_of_service


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(max(0, seconds), UTC).replace(tzinfo=None)
