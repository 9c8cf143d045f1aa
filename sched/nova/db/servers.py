"""Reads Nova's servers, each with the request that Nova would send to move it or to boot it again."""

import functools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import InvalidInput
from roost.common.wire import Value
from roost.sched.nova import objects
from roost.sched.nova.db.catalog import Condition, read_groups
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import (
    GROUP_MEMBERS,
    GROUPS,
    REQUEST_SPECS,
    SERVER_EXTRAS,
    SERVER_NETWORKS,
    SERVERS,
)
from roost.sched.nova.objects import (
    InstanceGroup,
    NetworkMetadata,
    NetworkRequest,
    NetworkRequests,
    RequestSpec,
    as_line,
)

T = TypeVar("T")

PAGE = 500
EXISTS = SERVERS.c.deleted == 0
SHOWN = sa.or_(SERVERS.c.hidden.is_(None), SERVERS.c.hidden == sa.false())
"""While a server moves between cells, it is hidden in one of them."""

NO_SPEC = "Nova has no request spec for it, and cannot move it either"

_ANY_SERVER = "00000000-0000-0000-0000-000000000000"


class GuestNumaCell(Value, frozen=True):
    id: int
    """The id of the host's NUMA cell."""
    memory: int
    cpuset: frozenset[int] = frozenset()
    pcpuset: frozenset[int] = frozenset()
    cpuset_reserved: frozenset[int] = frozenset()
    cpu_pinning_raw: dict[str, int] = {}
    pagesize: int = 0


class _GuestTopology(Value, frozen=True):
    cells: tuple[GuestNumaCell, ...] = ()


class _NetworkNotes(Value, frozen=True):
    physical_network: str = ""


class _Network(Value, frozen=True):
    id: str = ""
    meta: _NetworkNotes = _NetworkNotes()


class _Interface(Value, frozen=True):
    id: str = ""
    network: _Network = _Network()


class NovaServer(NamedTuple):
    id: str
    name: str
    project: str
    cell: str
    host: str
    node: str
    state: str
    task: str
    locked: bool
    created_at: float
    deleted_at: float | None
    spec: RequestSpec | None
    """With its present group and networks."""
    fault: str
    """Why it has no `spec`."""
    numa_cells: tuple[GuestNumaCell, ...]


class ServerReader:
    def __init__(self, nova: NovaConnections) -> None:
        self._nova = nova
        self._groups: dict[int, InstanceGroup | None] = {}
        # Servers from identical requests have the same stored text, except for their ids.
        self._parse = functools.lru_cache(maxsize=4096)(_parse_spec)

    def each(self, cell: str, *where: Condition) -> Iterator[NovaServer]:
        """In order of id, a page at a time."""
        marker = ""
        while page := self.page(cell, marker, PAGE, *where):
            yield from page
            marker = page[-1].id

    def page(self, cell: str, marker: str, limit: int, *where: Condition) -> list[NovaServer]:
        query = sa.select(SERVERS).where(SERVERS.c.uuid > marker, SHOWN, *where).order_by(SERVERS.c.uuid).limit(limit)
        with self._nova.cell(cell) as connection:
            if not (rows := connection.execute(query).all()):
                return []
            keys = [row.uuid for row in rows]
            topologies, networks = (_by_server(connection, table, keys) for table in (SERVER_EXTRAS, SERVER_NETWORKS))
        with self._nova.api() as connection:
            specs, groups = _by_server(connection, REQUEST_SPECS, keys), self._groups_of(connection, keys)
        return [
            self._server(row, cell, specs.get(key), topologies.get(key), networks.get(key), groups(key))
            for row, key in zip(rows, keys, strict=True)
        ]

    def _groups_of(self, connection: sa.Connection, servers: Sequence[str]) -> Callable[[str], InstanceGroup]:
        query = sa.select(GROUP_MEMBERS.c.instance_uuid, GROUPS.c.id, GROUPS.c.uuid)
        rows = connection.execute(
            query.where(GROUP_MEMBERS.c.group_id == GROUPS.c.id, GROUP_MEMBERS.c.instance_uuid.in_(servers))
        ).all()
        if unread := {number: key for _, number, key in rows if number not in self._groups}:
            found = {group.uuid: group for group in read_groups(connection, GROUPS.c.id.in_(unread))}
            self._groups |= {number: found.get(key) for number, key in unread.items()}
        of_server = {server: self._groups[number] for server, number, _ in rows}
        return lambda server: of_server.get(server) or InstanceGroup()

    def _server(
        self,
        row: sa.Row[Any],
        cell: str,
        text: str | None,
        topology: str | None,
        network: str | None,
        group: InstanceGroup,
    ) -> NovaServer:
        spec, fault, cells = None, NO_SPEC, _GuestTopology().cells
        try:
            if topology:
                cells = _read_json(topology, _GuestTopology, "its NUMA topology").cells
            if text:
                stored = self._parse(text.replace(row.uuid, _ANY_SERVER))
                own = replace(
                    stored,
                    instance_uuid=row.uuid,
                    instance_group=group,
                    project_id=stored.project_id or row.project_id or "",
                    is_bfv=stored.is_bfv or not row.image_ref,
                )
                spec, fault = _on_networks(own, network), ""
        except InvalidInput as error:
            fault = error.message
        names = (as_line(each or "") for each in (row.display_name, row.project_id, cell, row.host, row.node))
        name, project, cell, host, node = names
        state, task, created_at = row.vm_state or "", row.task_state or "", seconds(row.created_at) or 0
        return NovaServer(
            row.uuid, name, project, cell, host, node, state, task, bool(row.locked), created_at,
            seconds(row.deleted_at), spec, fault, cells,
        )  # fmt: skip


def seconds(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=UTC).timestamp() if moment else None


def _by_server(connection: sa.Connection, table: sa.TableClause, servers: Sequence[str]) -> dict[str, str]:
    return dict(connection.execute(sa.select(table).where(table.c.instance_uuid.in_(servers))).tuples().all())


def _read_json(text: str, kind: type[T], what: str) -> T:
    return objects.read(wire.decode(text, object, what), kind, what)


def _parse_spec(text: str) -> RequestSpec:
    """Nova drops these parts of a stored spec as it loads it, where an older release left them in."""
    spec = _read_json(text, RequestSpec, "its request spec")
    hints = {key: values for key, values in spec.scheduler_hints.items() if key != "_nova_check_type"}
    fresh = RequestSpec(spec.instance_uuid, spec.flavor)
    stale = ("ignore_hosts", "requested_destination", "requested_resources", "request_level_params")
    return replace(spec, scheduler_hints=hints, **{name: getattr(fresh, name) for name in stale})


def _on_networks(spec: RequestSpec, text: str | None) -> RequestSpec:
    if not (interfaces := _read_json(text or "[]", list[_Interface], "its network information")):
        return spec
    physnets = frozenset(filter(None, (each.network.meta.physical_network for each in interfaces)))
    requests = NetworkRequests(tuple(NetworkRequest(each.network.id, each.id) for each in interfaces))
    # For a move, Nova takes every server with a port to be on a tunneled network.
    return replace(spec, network_metadata=NetworkMetadata(physnets, tunneled=True), requested_networks=requests)
