"""Weighers that prefer the node with the most left of a resource. A negative multiplier stacks."""

from typing import ClassVar

from oslo_config import cfg

from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.sched.ask import Ask
from roost.sched.filters.capacity import free_with_pools
from roost.sched.hosts import Hosts, Rows, Vector
from roost.sched.weights.base import Weigher, multiplier_option


class _MostFree(Weigher):
    resource_class: ClassVar[str]
    strategy = "spread"
    floor = 0

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.multiplier = conf.filter_scheduler[self.options["filter_scheduler"][0].dest]

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector:
        return free_with_pools(hosts, self.resource_class)[rows]


class RAMWeigher(_MostFree):
    resource_class = MEMORY_MB
    options = multiplier_option("ram_weight_multiplier", 1.0, "How much free memory counts. Below 0 stacks.")


class CPUWeigher(_MostFree):
    resource_class = VCPU
    options = multiplier_option("cpu_weight_multiplier", 1.0, "How much free vCPUs count. Below 0 stacks.")


class DiskWeigher(_MostFree):
    resource_class = DISK_GB
    options = multiplier_option("disk_weight_multiplier", 1.0, "How much free disk counts. Below 0 stacks.")
