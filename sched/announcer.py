"""Tells a conductor at once that the queue has news for it."""

import contextlib
import threading

from roost.common.bus import Bus
from roost.common.clients import ConductorClient
from roost.common.daemon.threads import spawn
from roost.common.errors import RoostError


class Announcer:
    """If the cast is lost, a conductor finds the news at its next look at the ledger."""

    def __init__(self, has_news: threading.Event, via: Bus) -> None:
        self._has_news = has_news
        self._conductor = ConductorClient(via)
        self._stopping = False

    def start(self) -> None:
        spawn(self._run)

    def stop(self) -> None:
        self._stopping = True
        self._has_news.set()

    def _run(self) -> None:
        while self._has_news.wait():
            self._has_news.clear()
            if self._stopping:
                return
            with contextlib.suppress(RoostError):
                self._conductor.queue_changed()
