"""Asks every agent to report at once, when the ledger may have gone back in time."""

import contextlib
import threading

from roost.common.bus import Bus
from roost.common.clients import AgentClient
from roost.common.context import Context
from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable
from roost.sched.loop.scheduler import Scheduler

RETRY_S = 1.0


class RollCall:
    """An agent that misses the cast still reports within its `report_interval`."""

    def __init__(self, scheduler: Scheduler, via: Bus) -> None:
        self._scheduler = scheduler
        self._bus = via
        self._stopping = threading.Event()

    def start(self) -> None:
        spawn(self._run)

    def stop(self) -> None:
        self._stopping.set()
        self._scheduler.catch_up.reports_wanted.set()

    def _run(self) -> None:
        wanted = self._scheduler.catch_up.reports_wanted
        while wanted.wait() and not self._stopping.is_set():
            try:
                agents = self._scheduler.loop.read(Context(), lambda cache: {n.agent for n in cache.nodes.values()})
            except Unavailable:
                self._stopping.wait(RETRY_S)
                continue
            wanted.clear()
            for agent in sorted(agents - {""}):
                if self._stopping.is_set():
                    return
                with contextlib.suppress(Unavailable):
                    AgentClient(self._bus, server=agent).cast("report_now")
