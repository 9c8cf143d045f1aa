"""The resource classes on which the two halves of Roost's own resource plug-ins agree."""

from roost.common.wire import MAX_AMOUNT

EGRESS_KBPS = "NET_BW_EGR_KILOBIT_PER_SEC"
INGRESS_KBPS = "NET_BW_IGR_KILOBIT_PER_SEC"
CPU_MHZ = "CUSTOM_CPU_MHZ"

MAX_MBPS = MAX_AMOUNT // 1000
MAX_MHZ = 100_000
