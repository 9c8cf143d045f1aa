"""A thread that polls one database in rounds: at an interval, and at once when a caller needs fresh data."""

import logging
import threading
import time
from collections.abc import Callable

from roost.common.daemon.threads import spawn
from roost.common.errors import RoostError, Unavailable
from roost.common.logs import Outage

LOG = logging.getLogger(__name__)

STUCK_S = 15.0
"""A round that takes longer than this counts as failed until it ends."""


class Poller:
    def __init__(self, subject: str, work: Callable[[], None], close: Callable[[], None], interval_s: float) -> None:
        self._work, self._close, self._interval_s = work, close, interval_s
        self._outage = Outage(LOG, subject)
        self._turn = threading.Condition()
        self._begun = self._ended = self._wanted = 0
        self._began_at = 0.0
        self._failed = True
        self._stopping = False

    @property
    def failing(self) -> bool:
        """No round has succeeded yet, or the last one failed, or the current one is stuck."""
        stuck = self._begun > self._ended and time.monotonic() - self._began_at > STUCK_S
        return stuck or self._failed

    @property
    def known_down(self) -> bool:
        """The poller has finished a round and is failing, so nobody should wait for it."""
        return self._ended > 0 and self.failing

    def start(self) -> None:
        spawn(self._run)

    def stop(self) -> None:
        with self._turn:
            self._stopping = True
            self._turn.notify_all()

    def request_round(self) -> None:
        """Request a round that begins after now. Concurrent callers share that round."""
        with self._turn:
            self._wanted = self._begun + 1
            self._turn.notify_all()

    def wait(self, until: float) -> None:
        """Wait for the round that was last asked for, up to a time on the monotonic clock."""
        with self._turn:
            wanted = self._wanted
            self._turn.wait_for(lambda: self._ended >= wanted or self._stopping, until - time.monotonic())

    def _run(self) -> None:
        while not self._stopping:
            with self._turn:
                self._began_at = time.monotonic()
                self._begun += 1
            self._round()
            with self._turn:
                self._ended = self._begun
                self._turn.notify_all()
                self._turn.wait_for(lambda: self._wanted > self._ended or self._stopping, self._interval_s)
        self._close()

    def _round(self) -> None:
        try:
            try:
                self._work()
            except Unavailable:
                self._work()  # retry once: one lost connection is not an outage
        except Exception as error:
            self._failed = True
            if not self._stopping:
                self._outage.failed(error.message if isinstance(error, RoostError) else repr(error))
        else:
            self._failed = False
            self._outage.ended()
