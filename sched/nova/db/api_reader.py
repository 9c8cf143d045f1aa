"""Reads cells, host mappings and aggregates from Nova's API database."""

from typing import NamedTuple

import sqlalchemy as sa

from roost.sched.filters.metadata import NOVA_PREFIX, ZONE_KEY
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Aggregate
from roost.sched.nova.db.databases import (
    AGGREGATE_HOSTS,
    AGGREGATE_METADATA,
    AGGREGATES,
    CELL0,
    CELL_MAPPINGS,
    HOST_MAPPINGS,
    fingerprint,
)


class NovaCell(NamedTuple):
    name: str
    url: str
    disabled: bool


class ApiDbContent(NamedTuple):
    cells: dict[str, NovaCell]
    aggregates: dict[str, Aggregate]
    hosts: dict[str, frozenset[str]]
    """The aggregates of each host that is mapped to a cell."""
    fingerprint: object


EMPTY = ApiDbContent({}, {}, {}, None)


def read_api_db(connection: sa.Connection, last: ApiDbContent = EMPTY) -> ApiDbContent:
    """The two tables that grow with the hosts are read only if they have changed since `last`."""
    cells = {key: cell for key, cell in read_cells(connection).items() if key != CELL0}
    mark = fingerprint(connection, HOST_MAPPINGS), fingerprint(connection, AGGREGATE_HOSTS)
    hosts = last.hosts if mark == last.fingerprint else _hosts(connection)
    return ApiDbContent(cells, _aggregates(connection), hosts, mark)


def read_cells(connection: sa.Connection) -> dict[str, NovaCell]:
    """With cell0, which has no hosts, and has the servers that never found one."""
    return {
        row.uuid: NovaCell(row.name or row.uuid, row.database_connection or "", bool(row.disabled))
        for row in connection.execute(sa.select(CELL_MAPPINGS))
    }


def store_aggregates(cache: Cache, api_db: ApiDbContent) -> None:
    for aggregate in list(cache.aggregates.values()):
        if aggregate.name.startswith(NOVA_PREFIX) and aggregate.id not in api_db.aggregates:
            cache.remove(aggregate)
    for aggregate in api_db.aggregates.values():
        cache.put(aggregate)


def _aggregates(connection: sa.Connection) -> dict[str, Aggregate]:
    metadata: dict[int, dict[str, str]] = {}
    for number, key, value in connection.execute(sa.select(AGGREGATE_METADATA)):
        metadata.setdefault(number, {})[key] = value
    found = {}
    for number, uuid, name in connection.execute(sa.select(AGGREGATES)):
        own = metadata.get(number, {})
        zone = own.pop(ZONE_KEY, None)
        found[uuid] = Aggregate(uuid, f"{NOVA_PREFIX}{name}", zone or None, own)
    return found


def _hosts(connection: sa.Connection) -> dict[str, frozenset[str]]:
    hosts = dict.fromkeys(connection.scalars(sa.select(HOST_MAPPINGS.c.host)), frozenset[str]())
    members = sa.select(AGGREGATE_HOSTS.c.host, AGGREGATES.c.uuid)
    for host, uuid in connection.execute(members.where(AGGREGATE_HOSTS.c.aggregate_id == AGGREGATES.c.id)):
        if host in hosts:
            hosts[host] |= {uuid}
    return hosts
