"""systemd's notify socket and watchdog. A daemon that hangs is restarted; one that waits for a service is not."""

import logging
import math
import os
import socket
import time
import weakref

from roost.common.logs import event

LOG = logging.getLogger(__name__)

STALL_S = 120.0

_MONITORS: weakref.WeakSet["ThreadMonitor"] = weakref.WeakSet()


class ThreadMonitor:
    """Detects that a vital thread is stuck. The thread calls `beat` on every pass of its loop, even a failed one."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._last: float | None = None
        _MONITORS.add(self)

    def beat(self) -> None:
        self._last = time.monotonic()

    def suspend(self) -> None:
        """Suspend monitoring: the thread has ended, or is about to wait with no time limit."""
        self._last = None

    def stall_reason(self, limit_s: float = STALL_S) -> str | None:
        last = self._last
        if last is None or (quiet_s := time.monotonic() - last) < limit_s:
            return None
        return f"{self.name} has been stuck for {quiet_s:.0f} s"


def stalled() -> list[str]:
    return [stall_reason for monitor in list(_MONITORS) if (stall_reason := monitor.stall_reason())]


class Watchdog:
    """Pings systemd at half the interval that it asks for, unless a vital thread is stuck."""

    def __init__(self) -> None:
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._every_s = int(microseconds) / 2e6 if microseconds.isdecimal() else math.inf
        self._last = 0.0

    @property
    def pause_s(self) -> float:
        return min(max(self._last + self._every_s - time.monotonic(), 0.01), 5.0)

    def ping_if_due(self) -> None:
        if time.monotonic() - self._last < self._every_s:
            return
        self._last = time.monotonic()
        if stuck := stalled():
            event(LOG, "leaving it to the watchdog", logging.CRITICAL, cause="; ".join(stuck))
        else:
            notify("WATCHDOG=1")


def notify(*lines: str) -> None:
    """Send status lines to systemd, if `NOTIFY_SOCKET` is set."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto("\n".join(lines).encode(), "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            event(LOG, "cannot notify systemd", logging.WARNING, cause=error)
