"""A node's attributes under the names that Nova's extra specs and queries use for them."""

from collections.abc import Callable

from roost.common.claims import ClaimState, Power
from roost.common.names import DISK_GB, MEMORY_MB, PCPU, VCPU
from roost.common.resources import Inventory, Writer
from roost.sched.ledger.hosts import HostState

Attribute = str | float | tuple[str, ...] | None

_NONE = Inventory(0)


def instances_on(host: HostState) -> int:
    return len({record.claim.instance for record in host.claims})


def builds_on(host: HostState) -> int:
    """How many guests are being built on the node or moved to it."""
    count, not_created = 0, Power.NONE  # looking up an enum's member is most of this loop
    for record in host.claims:
        if record.power is not_created and record.state is not ClaimState.DROPPING:
            count += record.writer is Writer.AGENT or record.state is ClaimState.RESERVED
    return count


def _own(host: HostState, name: str) -> Inventory:
    return host.provider.inventories.get(name, _NONE)


def _taken(host: HostState, name: str) -> int:
    return _own(host, name).reserved + host.used(name)


FIXED: dict[str, Callable[[HostState], Attribute]] = {
    "uuid": lambda host: host.id,
    "host": lambda host: host.name,
    "nodename": lambda host: host.name,
    "hypervisor_hostname": lambda host: host.name,
    "vcpus_total": lambda host: _own(host, VCPU).total + _own(host, PCPU).total,
    "total_usable_ram_mb": lambda host: _own(host, MEMORY_MB).total,
    "total_usable_disk_gb": lambda host: _own(host, DISK_GB).total,
    "cpu_allocation_ratio": lambda host: _own(host, VCPU).allocation_ratio,
    "ram_allocation_ratio": lambda host: _own(host, MEMORY_MB).allocation_ratio,
    "disk_allocation_ratio": lambda host: _own(host, DISK_GB).allocation_ratio,
}
"""Attributes that do not depend on claims. A capability of the same name overrides one."""

LOAD: dict[str, Callable[[HostState], Attribute]] = {
    "vcpus_used": lambda host: _taken(host, VCPU) + _taken(host, PCPU),
    "free_ram_mb": lambda host: _own(host, MEMORY_MB).total - _taken(host, MEMORY_MB),
    "free_disk_mb": lambda host: 1024 * (_own(host, DISK_GB).total - _taken(host, DISK_GB)),
    "disk_mb_used": lambda host: 1024 * _taken(host, DISK_GB),
    "num_instances": instances_on,
    "num_io_ops": builds_on,
}
"""Attributes that change with the node's claims."""


def attribute(host: HostState, path: str) -> Attribute:
    """The value at a path whose levels are joined by colons, or None if the node has none."""
    if path in LOAD:
        return LOAD[path](host)
    value = host.facts.capabilities.get(path.removeprefix("stats:"))
    return FIXED[path](host) if value is None and path in FIXED else value
