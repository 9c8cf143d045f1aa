"""The thread of a `QueueFollower`, which a scheduler's cast wakes."""

import logging
import threading
from collections.abc import Callable

from roost.common.context import Context
from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable
from roost.conductor.engine.queue_follower import QueueFollower

LOG = logging.getLogger(__name__)

MIN_PAUSE_S = 0.02


class QueueThread:
    def __init__(self, follower: QueueFollower, interval_s: Callable[[], float]) -> None:
        self._follower = follower
        self._interval_s = interval_s
        self._woken = threading.Event()
        self._stopping = threading.Event()

    def queue_changed(self, context: Context) -> None:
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
                pause_s = self._follower.look(pause_s)
            except Unavailable:
                pass  # the next look tries again
            except Exception:
                LOG.exception("cannot follow the queue")
            self._stopping.wait(MIN_PAUSE_S)
