"""Weighers that prefer the node with the most free RAM, CPU or disk. A negative multiplier stacks."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from roost.common.names import DISK_GB, MEMORY_MB, PCPU, VCPU
from roost.common.resources import Inventory
from roost.sched.filters.capacity import free_with_pools
from roost.sched.ledger.hosts import Hosts, HostState, Rows, Vector
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher, multiplier_option


class _MostFree(Weigher):
    resource_class: ClassVar[str]
    strategy = "spread"
    floor = 0

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector:
        return _free(hosts, self.resource_class, rows, _real)


class RAMWeigher(_MostFree):
    resource_class = MEMORY_MB
    options = multiplier_option("ram_weight_multiplier", 1.0, "How much free memory counts. Below 0 stacks.")


class CPUWeigher(_MostFree):
    options = multiplier_option("cpu_weight_multiplier", 1.0, "How much free vCPUs count. Below 0 stacks.")

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector:
        return _free(hosts, PCPU if PCPU in ask.shape.totals else VCPU, rows, _overcommitted)


class DiskWeigher(_MostFree):
    resource_class = DISK_GB
    options = multiplier_option("disk_weight_multiplier", 1.0, "How much free disk counts. Below 0 stacks.")


def _real(inventory: Inventory) -> float:
    return inventory.total - inventory.reserved


def _overcommitted(inventory: Inventory) -> float:
    return inventory.total * inventory.allocation_ratio - inventory.reserved


def _free(hosts: Hosts, name: str, rows: Rows, size_of: Callable[[Inventory], float]) -> Vector:
    """`size_of` less usage. On most nodes `size_of` equals capacity, so the free-capacity column is reused."""

    def offset(host: HostState) -> float:
        inventory = host.provider.inventories.get(name)
        return size_of(inventory) - inventory.capacity if inventory else 0

    def offsets() -> Vector | None:
        column = hosts.column(("size less capacity", name), offset)
        return column if column.any() else None

    free = free_with_pools(hosts, name).take(rows)
    if (by_node := hosts.memo(("sizes differ", name), offsets)) is not None:
        free += by_node.take(rows)
        np.maximum(free, 0, out=free)
    return free
