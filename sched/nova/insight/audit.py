"""Compares the allocations on Nova's hosts with Nova's servers and migrations."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from roost.common.errors import RoostError
from roost.common.instances import AuditResult, Difference
from roost.common.names import DISK_GB
from roost.common.resources import Amounts, Writer
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.nova.db.computes import fact
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import BUILD_REQUESTS, MIGRATIONS, SERVERS
from roost.sched.nova.db.servers import EXISTS, SHOWN
from roost.sched.nova.insight.hosts import hosts_by_place
from roost.sched.nova.objects import as_line

_ENDED = ("confirmed", "reverted", "completed", "error", "failed", "cancelled")
"""A migration's final states. An evacuation is `done` until its source comes back and frees the allocation there."""
_NOVAS_TYPES = ("", "INSTANCE", "MIGRATION")
_ADVICE = {
    "leaked-allocation": "free each with `openstack resource provider allocation delete CLAIM`",
    "stray-allocation": "free each with `openstack resource provider allocation unset --provider NODE_ID CLAIM`",
    "missing-allocation": "restore each with `nova-manage placement heal_allocations --instance CLAIM`",
    "cell-unreachable": "its hosts were not compared",
}


class _Known(NamedTuple):
    """What Nova's databases have."""

    servers: dict[str, sa.Row[Any]]
    busy: set[str]
    """The builds and migrations in progress, and the servers that they move."""
    evacuated: set[tuple[str, str]]
    """Each evacuated server, with the source node that still holds its allocation."""
    failures: dict[str, str]


def audit(nova: NovaConnections, copy: Cache, now: float) -> AuditResult:
    """The copy is older than what is read from Nova, so an operation that has just ended shows as a difference."""
    known, by_place = _read(nova), hosts_by_place(copy)
    hosts = {host.id: host for host in by_place.values()}
    if not known.failures:
        hosts |= {key: host for key, host in copy.hosts.by_id.items() if _is_orphan(host)}
    found: list[tuple[str, str | None, str | None, str]] = []
    found += [("cell-unreachable", None, None, why) for why in known.failures.values()]
    held: dict[str, set[str]] = {}
    for record in copy.claims.values():
        if record.writer is Writer.API and (on_hosts := _by_host(copy, record, hosts)):
            held[record.id] = {_node_name(hosts[key]) for key, each in on_hosts.items() if each.keys() - {DISK_GB}}
            for key, amounts in on_hosts.items():
                found += [
                    (kind, record.id, hosts[key].name, why) for kind, why in _judge(record, hosts[key], amounts, known)
                ]
    for key, row in known.servers.items():
        if row.node and not row.task_state and key not in known.busy and row.node not in held.get(key, ()):
            why = f"the server {as_line(row.display_name or key)} is {row.vm_state} there, with no CPU or memory"
            found.append(("missing-allocation", key, as_line(row.node), why))
    differences = [Difference(kind, claim, node, why, _ADVICE[kind]) for kind, claim, node, why in found]
    return AuditResult(len(by_place), len(held), len(known.servers), differences)


def _is_orphan(host: HostState) -> bool:
    """The provider of a compute node that Nova has deleted."""
    return host.node is None and "COMPUTE_NODE" in host.provider.traits


def _node_name(host: HostState) -> str:
    return fact(host, "nodename") or host.name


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
        known.servers.update((row.uuid, row) for row in servers)
        for row in migrations:
            if row.migration_type == "evacuation" and row.status == "done":
                known.evacuated.add((row.instance_uuid, row.source_node))
            else:
                known.busy.update((row.uuid, row.instance_uuid))
    return known


def _judge(record: ClaimRecord, host: HostState, amounts: Amounts, known: _Known) -> Iterator[tuple[str, str]]:
    cell, node = fact(host, "cell_uuid"), _node_name(host)
    if cell in known.failures or record.id in known.busy or record.consumer_type not in _NOVAS_TYPES:
        return
    holds = ", ".join(f"{amount} {name}" for name, amount in amounts.items())
    if (row := known.servers.get(record.id)) is None:
        yield "leaked-allocation", f"it holds {holds} for no server or migration that Nova has"
    elif row.task_state or row.node == node or (record.id, node) in known.evacuated:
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
