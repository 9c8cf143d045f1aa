"""CPU performance: the total clock speed, in MHz, of the CPUs that guests can use."""

from collections.abc import Collection, Mapping
from typing import ClassVar

from oslo_config import cfg

from roost.agent.discovery.kernel import system_root
from roost.agent.discovery.processor import find_processor
from roost.agent.resources.base import ResourcePlugin
from roost.common.claims import Claim
from roost.common.errors import InvalidInput
from roost.common.names import CPU_MHZ, PCPU, VCPU
from roost.common.options import Options
from roost.common.resources import MAX_MHZ, Inventory, NodeSpec, cpu_count


class CpuPerformance(ResourcePlugin):
    machine_only = True
    options: ClassVar[Options] = {
        "cpu_performance": [
            cfg.IntOpt("mhz", min=1, max=MAX_MHZ, help="What one CPU is worth. By default, its rated speed."),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._mhz: int = conf.cpu_performance.mhz or find_processor(system_root(conf)).mhz
        if not self._mhz:
            raise InvalidInput("the kernel does not give the speed of the CPUs: set [cpu_performance] mhz")

    def inventories(self, node: NodeSpec) -> Mapping[str, Inventory]:
        cpus = sum(each.total - each.reserved for name, each in node.inventories.items() if name in (VCPU, PCPU))
        return {CPU_MHZ: Inventory(cpus * self._mhz)}

    def stats(self, node: NodeSpec) -> Mapping[str, float | str]:
        return {"cpu_performance:mhz": str(self._mhz)}

    def objection(self, node: NodeSpec, held: Collection[Claim], claim: Claim) -> str | None:
        """Refuse more MHz per vCPU than one host CPU has: a vCPU runs on one host CPU at a time."""
        amounts = claim.resources
        cpus = cpu_count(amounts)
        if cpus and amounts.get(CPU_MHZ, 0) > cpus * self._mhz:
            return f"each CPU must give {amounts[CPU_MHZ] // cpus} MHz, and these give {self._mhz}"
        return None
