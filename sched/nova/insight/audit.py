"""Compares the allocations on Nova's hosts with Nova's servers and migrations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from roost.common.errors import RoostError
from roost.common.instances import AuditResult, Difference
from roost.common.resources import Amounts, Writer
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.computes import fact, nova_nodes
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import BUILD_REQUESTS, MIGRATIONS, SERVERS
from roost.sched.nova.db.servers import EXISTS, SHOWN
from roost.sched.nova.objects import as_line

_ENDED = ("confirmed", "reverted", "completed", "error", "failed", "cancelled")
"""Of a migration. An evacuation is `done` until its source comes back and frees the allocation there."""
_NOVAS_TYPES = ("", "INSTANCE", "MIGRATION")
_ADVICE = {
    "leaked-allocation": "free each with `openstack resource provider allocation delete CLAIM`",
    "stray-allocation": "free each with `openstack resource provider allocation unset --provider NODE_ID CLAIM`",
    "missing-allocation": "restore each with `nova-manage placement heal_allocations --instance CLAIM`",
    "cell-unreachable": "its hosts were not compared",
}


class _Known(NamedTuple):
    """What Nova has."""

    servers: dict[str, tuple[str, sa.Row[Any]]]
    """With its cell."""
    busy: set[str]
    """The builds and migrations in progress, and the servers that they move."""
    evacuated: set[tuple[str, str]]
    """A server, and the node that has yet to let go of it."""
    failures: dict[str, str]


def audit(nova: NovaConnections, copy: Cache, now: float) -> AuditResult:
    """The copy is older than what is read from Nova, so an operation that has just ended shows as a difference."""
    known = _read(nova)
    hosts = {each.id: each for each in map(copy.hosts.at, nova_nodes(copy.hosts).nonzero()[0])}
    found: list[tuple[str, str | None, str | None, str]] = [
        ("cell-unreachable", None, None, why) for why in known.failures.values()
    ]
    held: dict[str, set[tuple[str, str]]] = {}
    for record in copy.claims.values():
        if record.writer is Writer.API and (on_hosts := _by_host(copy, record, hosts)):
            held[record.id] = {_place(hosts[key]) for key in on_hosts}
            for key, amounts in on_hosts.items():
                found += [
                    (kind, record.id, hosts[key].name, why) for kind, why in _judge(record, hosts[key], amounts, known)
                ]
    names = {_place(host): host.name for host in hosts.values()}
    for key, (cell, row) in known.servers.items():
        if row.node and not row.task_state and key not in known.busy and (cell, row.node) not in held.get(key, ()):
            why = f"the server {as_line(row.display_name or key)} is {row.vm_state} there, and holds nothing there"
            found.append(("missing-allocation", key, names.get((cell, row.node), as_line(row.node)), why))
    differences = [Difference(kind, claim, node, why, _ADVICE[kind]) for kind, claim, node, why in found]
    return AuditResult(len(hosts), len(held), len(known.servers), differences)


def _read(nova: NovaConnections) -> _Known:
    """Builds come first, since Nova records a server in its cell before it drops the build."""
    with nova.api() as connection:
        known = _Known({}, set(connection.scalars(sa.select(BUILD_REQUESTS))), set(), {})
    columns = SERVERS.c["uuid", "display_name", "node", "vm_state", "task_state"]
    for cell in nova.with_hosts:
        try:
            with nova.cell(cell) as connection:
                servers = connection.execute(sa.select(*columns).where(EXISTS, SHOWN)).all()
                under_way = sa.select(MIGRATIONS).where(MIGRATIONS.c.deleted == 0, MIGRATIONS.c.status.not_in(_ENDED))
                migrations = connection.execute(under_way).all()
        except RoostError as error:
            known.failures[cell] = error.message
            continue
        known.servers.update((row.uuid, (cell, row)) for row in servers)
        for row in migrations:
            if row.migration_type == "evacuation" and row.status == "done":
                known.evacuated.add((row.instance_uuid, row.source_node))
            else:
                known.busy.update((row.uuid, row.instance_uuid))
    return known


def _judge(record: ClaimRecord, host: HostState, amounts: Amounts, known: _Known) -> Iterator[tuple[str, str]]:
    cell, node = _place(host)
    if cell in known.failures or record.id in known.busy or record.consumer_type not in _NOVAS_TYPES:
        return
    holds = ", ".join(f"{amount} {name}" for name, amount in amounts.items())
    home, row = known.servers.get(record.id, (None, None))
    if row is None:
        yield "leaked-allocation", f"it holds {holds} for no server or migration that Nova has"
    elif row.task_state or (home, row.node) == (cell, node) or (record.id, node) in known.evacuated:
        return
    elif row.node:
        name, where = as_line(row.display_name or record.id), as_line(row.node)
        yield "stray-allocation", f"the server {name} is on {where}, and still holds {holds} on {host.id}"
    elif row.vm_state != "building":
        name = as_line(row.display_name or record.id)
        yield "leaked-allocation", f"the server {name} is {row.vm_state} on no host, and still holds {holds}"


def _by_host(cache: Cache, record: ClaimRecord, hosts: dict[str, HostState]) -> dict[str, Amounts]:
    found: dict[str, Amounts] = {}
    for key, amounts in record.claim.allocations.items():
        if (provider := cache.providers.get(key)) and provider.root in hosts:
            found.setdefault(provider.root, {}).update(amounts)
    return found


def _place(host: HostState) -> tuple[str, str]:
    return fact(host, "cell_uuid"), fact(host, "nodename")
