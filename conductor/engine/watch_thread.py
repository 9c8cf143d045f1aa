"""A thread that looks at something now and then, and sooner when it is woken."""

import logging
import threading
from collections.abc import Callable

from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable

LOG = logging.getLogger(__name__)

MIN_PAUSE_S = 0.02


class WatchThread:
    def __init__(self, subject: str, look: Callable[[float], float], interval_s: Callable[[], float]) -> None:
        """`look` is given the interval, and returns the seconds until it is to be called again."""
        self._subject = subject
        self._look = look
        self._interval_s = interval_s
        self._woken = threading.Event()
        self._stopping = threading.Event()

    def wake(self) -> None:
        self._woken.set()

    def start(self) -> None:
        self._thread = spawn(self._run)

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        self._thread.join()

    def _run(self) -> None:
        pause_s = self._interval_s()
        while True:
            self._woken.wait(pause_s)
            self._woken.clear()
            if self._stopping.is_set():
                return
            pause_s = self._interval_s()
            try:
                pause_s = self._look(pause_s)
            except Unavailable:
                pass  # the next look tries again
            except Exception:
                LOG.exception("cannot follow %s", self._subject)
            self._stopping.wait(MIN_PAUSE_S)
