"""Holds back what would be unsafe on a ledger that has gone back in time, until the nodes have reported.

Nobody tells a scheduler of a restore. It is certain of one when the database lacks a commit that it has seen, and
cannot rule one out when it starts, or when it has lost its connection. Either way it asks the agents to report at once.
"""

import math
import threading

from roost.common.errors import Busy
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Follows, HostState, served_by_agents

LONGEST_S = 10.0
"""How long to wait for nodes that do not report, and may be dead."""


class CatchUp:
    def __init__(self) -> None:
        self._since = self._doubted_at = self._restored_at = -math.inf
        self.reports_wanted = threading.Event()
        """Whoever asks the agents to report clears this."""

    def begin(self, now: float, *, restored: bool) -> None:
        if restored:
            self._restored_at = now
        if restored or not _is_recent(self._doubted_at, now):  # one roll call serves a whole outage
            self._since = now
            self.reports_wanted.set()
        self._doubted_at = now

    def is_under_way(self, cache: Cache, now: float) -> bool:
        if not _is_recent(self._doubted_at, now):
            return False
        heard_at = cache.hosts.column("heard at", _heard_at, follows=Follows.HEARTBEAT)
        return bool((served_by_agents(cache.hosts) & (heard_at < self._since)).any())

    def check(self, cache: Cache, now: float, *, cautious: bool) -> None:
        """Raise `Busy` if the work must wait. Work that is not `cautious` waits only after a certain restore."""
        if (cautious or _is_recent(self._restored_at, now)) and self.is_under_way(cache, now):
            raise Busy("the database may have gone back in time, so the scheduler is waiting for the nodes' reports")


def _is_recent(then: float, now: float) -> bool:
    return 0 <= now - then < LONGEST_S


def _heard_at(host: HostState) -> float:
    return host.heartbeat.heard_at if host.heartbeat else 0
