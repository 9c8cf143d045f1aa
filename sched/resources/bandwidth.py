"""`bandwidth:egress_mbps` and `bandwidth:ingress_mbps`: an instance's guaranteed bandwidth in each direction."""

from collections.abc import Mapping

from roost.common.names import EGRESS_KBPS, INGRESS_KBPS
from roost.common.requests import Request
from roost.common.resources import MAX_MBPS
from roost.sched.resources.base import Demand, whole_numbers

_CLASSES = {"egress_mbps": EGRESS_KBPS, "ingress_mbps": INGRESS_KBPS}
_LIMITS = dict.fromkeys(_CLASSES, MAX_MBPS)


class BandwidthDemand(Demand):
    def amounts(self, request: Request) -> Mapping[str, int]:
        return {_CLASSES[key]: mbps * 1000 for key, mbps in whole_numbers(request, "bandwidth", _LIMITS).items()}
