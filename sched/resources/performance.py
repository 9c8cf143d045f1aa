"""`cpu_performance:mhz`: the guaranteed clock rate of each CPU of an instance."""

from collections.abc import Mapping

from roost.common.errors import InvalidInput
from roost.common.names import CPU_MHZ
from roost.common.requests import Request
from roost.common.resources import MAX_MHZ, cpu_count
from roost.common.shape import parse_shape
from roost.common.wire import MAX_AMOUNT
from roost.sched.resources.base import Demand, whole_numbers

_LIMITS = {"mhz": MAX_MHZ}


class CpuPerformanceDemand(Demand):
    def amounts(self, request: Request) -> Mapping[str, int]:
        if not (mhz := whole_numbers(request, "cpu_performance", _LIMITS).get("mhz")):
            return {}
        totals = parse_shape(request.resources, request.extra_specs, request.image_properties).totals
        total = mhz * cpu_count(totals)
        if not 0 < total <= MAX_AMOUNT:
            raise InvalidInput(f"cpu_performance:mhz needs from 1 to {MAX_AMOUNT // mhz} CPUs in the shape")
        return {CPU_MHZ: total}
