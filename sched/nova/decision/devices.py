"""What nova-compute counts outside Placement: pools of PCI devices, and networks that are local to NUMA cells."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from oslo_utils.strutils import bool_from_string

from roost.common.shape import Layout, RequestGroup, Shape
from roost.sched.filters.base import HostFilter
from roost.sched.fitting.device_affinity import is_near
from roost.sched.fitting.numa import cell_combinations
from roost.sched.fitting.numa_free import empty_cells_of, free_cells_of
from roost.sched.ledger.hosts import Hosts, HostState
from roost.sched.nova.db.computes import Compute, fact, nova_nodes
from roost.sched.nova.db.state import NovaState
from roost.sched.nova.objects import NetworkMetadata, PciPool, PciRequest, RequestSpec
from roost.sched.request import Ask

_OF_PLACEMENT = ("resource_class", "traits", "rp_uuids")
_ONLY_IF_ASKED = ("type-PF", "vdpa")
_ANYWHERE = (None,)

Promised = Callable[[HostState], Iterable[PciRequest]]
"""The requests of the guests that have been put on a host, and that its nova-compute has not yet counted."""


class PciPoolFilter(HostFilter):
    """Built anew for each request."""

    def __init__(self, spec: RequestSpec, state: NovaState, promised: Promised) -> None:
        self.name = "PCI devices and networks"
        self._promised = promised
        self._requests = spec.pci_requests.requests
        self._networks = spec.network_metadata
        self._state = state

    def concerns(self, shape: Shape) -> bool:
        return bool(self._requests or (shape.numa and self._networks != NetworkMetadata()))

    def refuse(self, host: HostState, ask: Ask) -> str | None:
        compute = self._state.compute(fact(host, "cell_uuid"), host.id)
        if compute is None:
            return "has not been read from its cell"
        if not _has_devices(compute, (*self._promised(host), *self._requests), None):
            return "has too few free PCI devices of the kinds requested"
        if ask.shape.numa is None:
            return None
        for free_cells in cell_combinations(ask.shape.numa, free_cells_of(host)):
            cells = {free_cell.cell.id for free_cell in free_cells}
            if _has_devices(compute, self._requests, cells) and _reaches_networks(
                compute.networks, self._networks, cells
            ):
                return None
        return "has no NUMA cells with room near the requested PCI devices and networks"


def without_unsuited_providers(shape: Shape, spec: RequestSpec, state: NovaState, hosts: Hosts) -> Shape:
    """The shape in which no PCI request is served by a provider whose devices nova-compute would not give to it.

    A provider shows only a class and traits. Its pool also has a type, tags and a NUMA cell, which must all suit.
    """
    in_placement = set(map(pci_request_id, shape.groups)) - {""}
    requests = [each for each in spec.pci_requests.requests if each.request_id in in_placement]
    if not requests:
        return shape
    avoided: dict[str, set[str]] = {each.request_id: set() for each in requests}
    for host in map(hosts.at, nova_nodes(hosts).nonzero()[0]):
        if len(host.tree) > 1 and (compute := state.compute(fact(host, "cell_uuid"), host.id)):
            cell_sets = _cell_sets(host, compute, shape.numa, spec) if shape.numa else []
            for request in requests:
                suited = {
                    index for cells in cell_sets or _ANYWHERE for index in _suitable_pools(compute, request, cells)
                }
                others = (pool.tags for index, pool in enumerate(compute.pools) if index not in suited)
                avoided[request.request_id].update(tags["rp_uuid"] for tags in others if "rp_uuid" in tags)
    if not any(avoided.values()):
        return shape
    groups = (
        dataclasses.replace(each, avoided=frozenset(avoided.get(pci_request_id(each), ()))) for each in shape.groups
    )
    return dataclasses.replace(shape, groups=tuple(groups))


def pci_request_id(group: RequestGroup) -> str:
    """Nova makes a group for each device of a PCI request, and names it by the request's id and a number."""
    return group.suffix.rpartition("-")[0]


def _cell_sets(host: HostState, compute: Compute, layout: Layout, spec: RequestSpec) -> list[set[int]]:
    """The sets of NUMA cells that are near all the guest's devices and networks; none if fitting sees that itself."""
    requests = spec.pci_requests.requests
    has_local_networks = any(each.physnets or each.tunneled for each in compute.networks.values())
    unseen = any(pool.numa_node is None or "rp_uuid" not in pool.tags for pool in compute.pools)
    if not (has_local_networks or unseen):
        return []
    sets = ({each.cell.id for each in chosen} for chosen in cell_combinations(layout, empty_cells_of(host)))
    return [
        cells
        for cells in sets
        if _has_devices(compute, requests, cells) and _reaches_networks(compute.networks, spec.network_metadata, cells)
    ]


def _has_devices(compute: Compute, requests: Collection[PciRequest], cells: Collection[int] | None) -> bool:
    free = [pool.count for pool in compute.pools]
    for request in requests:
        wanted = request.count
        for index in _suitable_pools(compute, request, cells):
            taken = min(wanted, free[index])
            free[index], wanted = free[index] - taken, wanted - taken
        if wanted:
            return False
    return True


def _suitable_pools(compute: Compute, request: PciRequest, cells: Collection[int] | None) -> Iterator[int]:
    for index, pool in enumerate(compute.pools):
        near = cells is None or is_near(compute.facts.cells, pool.numa_node, cells, request.numa_policy)
        if near and any(_matches(pool, spec) for spec in request.spec):
            yield index


def _matches(pool: PciPool, spec: Mapping[str, str]) -> bool:
    has = {**pool.tags, "vendor_id": pool.vendor_id, "product_id": pool.product_id}
    if has.get("dev_type") in _ONLY_IF_ASKED and "dev_type" not in spec:
        return False
    if bool_from_string(has.get("remote_managed")) != bool_from_string(spec.get("remote_managed")):
        return False
    compared = spec.keys() - {*_OF_PLACEMENT, "remote_managed"}
    return all(has.get(key, "").lower() == spec[key].lower() for key in compared)


def _reaches_networks(local: Mapping[int, NetworkMetadata], wanted: NetworkMetadata, cells: Collection[int]) -> bool:
    """Whether `cells` has a local NUMA cell for each wanted network. A network local to no cell suits any."""
    homes = [{cell for cell, has in local.items() if physnet in has.physnets} for physnet in wanted.physnets]
    if wanted.tunneled:
        homes.append({cell for cell, has in local.items() if has.tunneled})
    return all(not home or not home.isdisjoint(cells) for home in homes)
