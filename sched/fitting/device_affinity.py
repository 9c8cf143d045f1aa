"""PCI NUMA affinity: which of a node's devices a guest may use, given the NUMA cells that the guest is in."""

from collections.abc import Collection, Iterable

from roost.common.resources import Cell
from roost.common.shape import Affinity, RequestGroup, Shape
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider


def affinity_of(shape: Shape, group: RequestGroup) -> Affinity:
    return shape.affinity or group.affinity or Affinity.PREFERRED


def is_device(host: HostState, provider: Provider) -> bool:
    """False for the root, a pool, and a child with no NUMA cell or address: those are equally near to every cell."""
    return provider.root == host.id != provider.id and (provider.cell is not None or bool(provider.address))


def within_reach(host: HostState, provider: Provider, cells: Collection[int], affinity: Affinity) -> bool:
    return not is_device(host, provider) or is_near(host.facts.cells, provider.cell, cells, affinity)


def is_near(of_node: Iterable[Cell], of_device: int | None, of_guest: Collection[int], affinity: Affinity) -> bool:
    """Whether the affinity policy lets a guest in the NUMA cells `of_guest` use a device in the cell `of_device`."""
    if affinity is Affinity.PREFERRED or of_device in of_guest:
        return True
    if of_device is None:
        return affinity is Affinity.LEGACY
    if affinity is not Affinity.SOCKET:
        return False
    sockets = {cell.id: cell.socket for cell in of_node}
    return any(sockets.get(of_device) == sockets.get(cell) for cell in of_guest)


def free_devices(host: HostState) -> list[Provider]:
    """The node's devices that have any free capacity."""
    return [p for p in host.tree if is_device(host, p) and any(host.cache.free(p, n) > 0 for n in p.inventories)]
