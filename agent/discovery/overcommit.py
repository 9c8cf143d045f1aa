"""Allocation ratios and the amounts reserved for the host, under Nova's names and defaults."""

import math

from oslo_config import cfg

from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.options import Options
from roost.common.resources import Inventory
from roost.common.wire import MAX_AMOUNT

_RATIOS = {VCPU: ("cpu", 4.0), MEMORY_MB: ("ram", 1.0), DISK_GB: ("disk", 1.0)}

OPTIONS: Options = {
    "DEFAULT": [
        *(
            option
            for name, (word, default) in _RATIOS.items()
            for option in (
                cfg.FloatOpt(
                    f"{word}_allocation_ratio",
                    min=0,
                    max=1e6,
                    help=f"How many {name} are given out for each real one. Unset or 0.0, the initial ratio "
                    "holds. If set, it also holds for fleet nodes that state none.",
                ),
                cfg.FloatOpt(
                    f"initial_{word}_allocation_ratio",
                    default=default,
                    min=0,
                    max=1e6,
                    help=f"The ratio of a real machine's {name} unless {word}_allocation_ratio is set.",
                ),
            )
        ),
        cfg.IntOpt("reserved_host_cpus", default=0, min=0, max=MAX_AMOUNT, help="Shared CPUs kept for the host."),
        cfg.IntOpt("reserved_host_memory_mb", default=512, min=0, max=MAX_AMOUNT, help="MiB kept for the host."),
        cfg.IntOpt("reserved_host_disk_mb", default=0, min=0, max=MAX_AMOUNT, help="MiB of disk kept for the host."),
    ]
}


def configured_ratio(conf: cfg.ConfigOpts, name: str) -> float | None:
    return (conf[f"{_RATIOS[name][0]}_allocation_ratio"] or None) if name in _RATIOS else None


def host_inventory(conf: cfg.ConfigOpts, name: str, total: int) -> Inventory:
    """The inventory of a real machine. However high the ratio, no guest gets more than the machine has."""
    reserved = {
        VCPU: conf.reserved_host_cpus,
        MEMORY_MB: conf.reserved_host_memory_mb,
        DISK_GB: math.ceil(conf.reserved_host_disk_mb / 1024),
    }.get(name, 0)
    initial = conf[f"initial_{_RATIOS[name][0]}_allocation_ratio"] if name in _RATIOS else None
    ratio = configured_ratio(conf, name) or initial or 1.0
    return Inventory(total, min(reserved, total), max_unit=max(total, 1), allocation_ratio=ratio)
