"""Converts a row of Nova's `compute_nodes` to ledger records: a node with no agent, on the provider of that id."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common import wire
from roost.common.claims import CellClaim
from roost.common.resources import Cell, NodeFacts, Writer
from roost.sched.fleet.providers import store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.ledger.records import Heartbeat, Node
from roost.sched.nova import objects
from roost.sched.nova.objects import NetworkMetadata, NumaCell, NumaTopology, PciPool, PciPools, as_line

DRIVER = "nova"

_NEVER_SILENT_S = 1e10
"""The report interval of a node that is up, so that it never times out. Copying heartbeats would cost a write each."""
_COUNTED = ("num_", "io_workload", "failed_builds")
"""Statistics that change with every boot. They are not stored as capabilities: the ledger has its own counts."""

Capability = str | bool | int | float | tuple[str, ...]


class Compute(NamedTuple):
    id: str
    host: str
    facts: NodeFacts
    numa_usage: tuple[CellClaim, ...]
    metrics: dict[str, float]
    pools: tuple[PciPool, ...]
    networks: dict[int, NetworkMetadata]
    """The networks that are local to each NUMA cell."""


class ServiceStatus(NamedTuple):
    """Why a host gets no new instances. The default value means that it is in service."""

    obstacle: str = ""
    silent_since: float | None = None


UNMAPPED = ServiceStatus("Nova has not discovered it")


class _Metric(wire.Value, frozen=True):
    name: str
    value: float = 0


def parse_compute(row: sa.Row[Any], cell: str) -> Compute:
    """Raises `InvalidInput`, naming the column, if a column cannot be parsed."""

    def column(name: str, kind: Any, default: str) -> Any:
        return objects.read(wire.decode(getattr(row, name) or default, object, name) or kind(), kind, name)

    cells: tuple[NumaCell, ...] = column("numa_topology", NumaTopology, "{}").cells
    stats: dict[str, Any] = column("stats", dict[str, Any], "{}")
    offers = column("supported_instances", list[list[str]], "[]")
    cpu_info = wire.decode(row.cpu_info, object, "cpu_info") if (row.cpu_info or "").startswith("{") else {}
    capabilities = {
        **{key: value for key, value in stats.items() if not key.startswith(_COUNTED)},
        **{name: getattr(row, name) for name in ("host", "host_ip", "hypervisor_type", "hypervisor_version")},
        **dict.fromkeys(("nodename", "hypervisor_hostname"), row.hypervisor_hostname),
        "cell_uuid": cell,
        "cpu_info": cpu_info,
        "supported_instances": [",".join(offer) for offer in offers],
    }
    metrics = {metric.name: metric.value for metric in column("metrics", list[_Metric], "[]")}
    if (failures := str(stats.get("failed_builds"))).isdecimal() and int(failures):
        metrics["failed_builds"] = float(failures)
    return Compute(
        row.uuid,
        row.host or "",
        NodeFacts(DRIVER, cells=tuple(map(_cell, cells)), capabilities=dict(_flattened(capabilities))),
        tuple(claim for each in cells for claim in _numa_usage(each)),
        metrics,
        column("pci_stats", PciPools, "{}").objects,
        {each.id: each.network_metadata for each in cells},
    )


def store_compute(
    cache: Cache, compute: Compute, status: ServiceStatus, joined: frozenset[str], left: frozenset[str], now: float
) -> None:
    """Store a compute node. It enters the aggregates `joined` and leaves `left`; the provider keeps any others."""
    provider = cache.providers.get(compute.id)
    if provider is None or provider.parent or provider.writer is not Writer.API:
        return
    node = cache.nodes.get(compute.id) or Node(compute.id, "", 0, 0)
    interval_s = _NEVER_SILENT_S if status.silent_since is None else 0
    facts = replace(compute.facts, maintenance=as_line(status.obstacle))
    if status is UNMAPPED:
        facts = replace(facts, capabilities=facts.capabilities | {"unmapped": True})
    cache.put(replace(node, interval_s=interval_s, facts=facts, numa_usage=compute.numa_usage))
    cache.put(Heartbeat(compute.id, 0, 0, status.silent_since or 0, compute.metrics))
    aggregates = {key: Writer.API for key in (*provider.aggregates, *sorted(joined)) if key not in left}
    if aggregates.keys() != provider.aggregates.keys():
        store_next_generation(cache, replace(provider, aggregates=aggregates), now)
    for pool in compute.pools:
        device = cache.providers.get(pool.tags.get("rp_uuid", ""))
        if device and device.parent and device.root == compute.id:
            cache.put(replace(device, cell=pool.numa_node))


def fact(host: HostState, name: str) -> str:
    """A capability such as `host`, `nodename` or `cell_uuid`; "" for a node that is not Nova's."""
    node = host.node
    return str(node.facts.capabilities.get(name, "")) if node and not node.agent else ""


def nova_nodes(hosts: Hosts) -> Mask:
    return hosts.where("is Nova's", lambda host: bool(fact(host, "cell_uuid")))


def mapped_nodes(hosts: Hosts) -> Mask:
    return hosts.where("is mapped", lambda host: not fact(host, "unmapped"))


def in_cell(hosts: Hosts, cell: str) -> Mask:
    return hosts.where(("in Nova's cell", cell), lambda host: fact(host, "cell_uuid") == cell)


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Capability]]:
    for key, value in values.items():
        name = sys.intern(as_line(f"{prefix}{key}") or "_")
        if isinstance(value, dict):
            yield from _flattened(value, f"{name}:")
        elif isinstance(value, list):
            yield name, tuple(sorted(sys.intern(as_line(str(item))) for item in value))
        elif value is not None:
            yield name, as_line(value) if isinstance(value, str) else value


def _huge_pages(cell: NumaCell) -> list[objects.NumaPages]:
    return [pages for pages in sorted(cell.mempages, key=lambda pages: pages.size_kb)[1:] if pages.total]


def _cell(cell: NumaCell) -> Cell:
    huge = _huge_pages(cell)
    return Cell(
        cell.id,
        max(0, cell.memory - sum(pages.reserved * pages.size_kb for pages in huge) // 1024),
        tuple(sorted(cell.cpuset)),
        tuple(sorted(cell.pcpuset)),
        tuple(sorted(tuple(sorted(core)) for core in cell.siblings)),
        {pages.size_kb: max(0, pages.total - pages.reserved) for pages in huge},
        cell.socket,
    )


def _numa_usage(cell: NumaCell) -> Iterator[CellClaim]:
    """The usage that nova-compute reports for a NUMA cell, as the cell claims of one imaginary guest."""
    huge_mb = {pages.size_kb: pages.used * pages.size_kb // 1024 for pages in _huge_pages(cell) if pages.used}
    ordinary_mb = max(0, cell.memory_usage - sum(huge_mb.values()))
    if ordinary_mb or cell.cpu_usage or cell.pinned_cpus:
        yield CellClaim(cell.id, ordinary_mb, (0,) * cell.cpu_usage, idle_cpus=tuple(sorted(cell.pinned_cpus)))
    for size_kb, memory_mb in huge_mb.items():
        yield CellClaim(cell.id, memory_mb, (), page_size_kb=size_kb)
