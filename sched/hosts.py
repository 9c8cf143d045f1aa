"""The import path for plug-ins. The code is in `ledger.hosts`."""

from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Rows, Vector

__all__ = ["Follows", "HostState", "Hosts", "Mask", "Rows", "Vector"]
