"""Network bandwidth, from the speed of the machine's links."""

from collections.abc import Mapping
from typing import ClassVar

from oslo_config import cfg

from roost.agent.discovery.kernel import read_number, system_root
from roost.agent.resources.base import ResourcePlugin
from roost.common.errors import InvalidInput, quoted
from roost.common.names import EGRESS_KBPS, INGRESS_KBPS
from roost.common.options import Options
from roost.common.resources import MAX_MBPS, Inventory, NodeSpec


class Bandwidth(ResourcePlugin):
    machine_only = True
    options: ClassVar[Options] = {
        "bandwidth": [
            cfg.ListOpt("interfaces", default=[], help="The links that guests use. By default, all physical ones."),
            cfg.IntOpt("mbps", min=1, max=MAX_MBPS, help="Mbit/s in each direction, in place of the links' speeds."),
            cfg.IntOpt("reserved_mbps", default=0, min=0, max=MAX_MBPS, help="Mbit/s kept for the host."),
            cfg.FloatOpt("allocation_ratio", default=1.0, min=0, max=1e6, help="Mbit/s given out for each real one."),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._speeds_mbps()  # a misspelt interface stops start-up

    def inventories(self, node: NodeSpec) -> Mapping[str, Inventory]:
        options = self.conf.bandwidth
        speeds = [options.mbps] if options.mbps else self._speeds_mbps()
        if not (total := min(sum(speeds), MAX_MBPS)):
            return {}
        inventory = Inventory(
            total * 1000,
            reserved=min(options.reserved_mbps, total) * 1000,
            max_unit=min(max(speeds), total) * 1000,  # a guest's traffic takes one link
            allocation_ratio=options.allocation_ratio or 1.0,
        )
        return {EGRESS_KBPS: inventory, INGRESS_KBPS: inventory}

    def _speeds_mbps(self) -> list[int]:
        """A link that is down has no speed. A virtual function reports its port's speed, so it is not counted."""
        folder = system_root(self.conf) / "sys/class/net"
        links = [folder / name for name in dict.fromkeys(self.conf.bandwidth.interfaces) if name]
        if missing := [link.name for link in links if not link.exists()]:
            raise InvalidInput(f"[bandwidth] interfaces has {quoted(missing[0])}, which this machine does not have")
        links = links or [device.parent for device in folder.glob("*/device") if not (device / "physfn").exists()]
        return [read_number(link / "speed") or 0 for link in links]
