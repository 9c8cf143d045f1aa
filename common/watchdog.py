"""Tells a daemon that has hung from one that waits for a service: only the first should be restarted."""

import time
import weakref

STALL_S = 120.0

_HEARTS: weakref.WeakSet["Heart"] = weakref.WeakSet()


class Heart:
    """A thread that its daemon cannot do without beats this each time round its loop, in good times and bad."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._last: float | None = None
        _HEARTS.add(self)

    def beat(self) -> None:
        self._last = time.monotonic()

    def rest(self) -> None:
        """The thread has ended, or is about to wait for as long as it takes."""
        self._last = None

    def trouble(self, limit_s: float = STALL_S) -> str | None:
        last = self._last
        if last is None or (quiet_s := time.monotonic() - last) < limit_s:
            return None
        return f"{self.name} has been stuck for {quiet_s:.0f} s"


def stalled() -> list[str]:
    return [trouble for heart in list(_HEARTS) if (trouble := heart.trouble())]
