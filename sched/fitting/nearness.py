"""Which of a node's devices a guest may have, given the NUMA cells in which it lies."""

from collections.abc import Collection

from roost.common.shape import Affinity, RequestGroup, Shape
from roost.sched.hosts import HostState
from roost.sched.ledger.records import Provider


def affinity_of(shape: Shape, group: RequestGroup) -> Affinity:
    return shape.affinity or group.affinity or Affinity.PREFERRED


def is_device(host: HostState, provider: Provider) -> bool:
    """The node itself, a pool and a child that stands for no hardware are equally near to every cell."""
    return provider.root == host.id != provider.id and (provider.cell is not None or bool(provider.address))


def within_reach(host: HostState, provider: Provider, cells: Collection[int], affinity: Affinity) -> bool:
    if affinity is Affinity.PREFERRED or provider.cell in cells or not is_device(host, provider):
        return True
    if provider.cell is None:
        return affinity is Affinity.LEGACY
    if affinity is not Affinity.SOCKET:
        return False
    sockets = {cell.id: cell.socket for cell in host.facts.cells}
    return any(sockets.get(provider.cell) == sockets[cell] for cell in cells)


def free_devices(host: HostState) -> list[Provider]:
    """The devices that have anything left."""
    return [p for p in host.tree if is_device(host, p) and any(host.cache.free(p, n) > 0 for n in p.inventories)]
