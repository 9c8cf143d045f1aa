"""Finds Nova's hosts in the ledger as Nova's own records name them."""

from roost.common.claims import Allocations
from roost.common.names import DISK_GB
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.nova.db.computes import fact, nova_nodes

Place = tuple[str, str]
"""The id of a Nova cell, and the name of a node in it."""


def place_of(host: HostState) -> Place:
    return fact(host, "cell_uuid"), fact(host, "nodename")


def hosts_by_place(cache: Cache) -> dict[Place, HostState]:
    return {place_of(host): host for host in map(cache.hosts.at, nova_nodes(cache.hosts).nonzero()[0])}


def is_bare_metal(host: HostState) -> bool:
    return fact(host, "hypervisor_type") == "ironic"


def disk_pool_of(cache: Cache, allocations: Allocations) -> str:
    """The name of the pool that has a server's disk, or "" if the disk is on its host."""
    pools = (cache.pools[key] for key, amounts in allocations.items() if key in cache.pools and DISK_GB in amounts)
    return next((pool.name for pool in pools), "")
