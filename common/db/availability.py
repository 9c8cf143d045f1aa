"""Decides when an outage of the database starts and ends.

A read that works proves little: reads go on when the disk is full or the server is read-only, and so may some writes.
Once a write has failed, only a probe ends the outage.
"""

import logging
import threading
import time
from collections.abc import Callable

from roost.common.errors import Unavailable
from roost.common.logs import Outage

LOG = logging.getLogger("roost.common.database")  # the name that operators filter on: see docs/operations.md

TRUST_S = 5.0
"""How long a probe that passed is believed. Health checks need no token, so they must not write at will."""
RETRY_S = 1.0
QUIET_S = 3.0
"""How long no write must have been refused before an outage can end."""
SLOW_S = 5.0
"""A probe that takes longer has failed: some servers wait for room or for a replica, and report no error."""


class Availability:
    """`probe` is told whether writes are failing. It reports its own failure to `write_failed`, and then raises."""

    def __init__(self, probe: Callable[[bool], None]) -> None:
        self.outage = Outage(LOG, "the database")
        self._probe = probe
        self._lock = threading.Lock()
        self._writes_fail = False
        self._failures = 0
        self._probed_at = self._next_probe_at = 0.0
        self._idle = threading.Event()
        self._idle.set()

    def read_failed(self, cause: object) -> None:
        self.outage.failed(cause)

    def write_failed(self, cause: object, *, refused: bool) -> None:
        """`refused` means that the server stayed connected, so that other writes may be getting through."""
        with self._lock:
            self._writes_fail = True
            self._failures += 1
            self._next_probe_at = time.monotonic() + QUIET_S if refused else self._probed_at + RETRY_S
            self.outage.failed(cause)

    def answered(self) -> None:
        with self._lock:
            if self._writes_fail:
                self._probe_if_due()
            else:
                self.outage.ended()

    def check_writes(self) -> None:
        with self._lock:
            self._probe_if_due()
        if not self._idle.wait(max(self._probed_at + SLOW_S - time.monotonic(), 0)):
            self.write_failed(f"a write has not ended after {SLOW_S:g} s", refused=False)
        if self._writes_fail:
            raise Unavailable(f"the database takes no writes: {self.outage.cause}")

    def wait_for_probe(self) -> None:
        self._idle.wait(SLOW_S)

    def _probe_if_due(self) -> None:
        if self._idle.is_set() and time.monotonic() >= self._next_probe_at:
            self._idle.clear()
            self._probed_at = time.monotonic()
            self._next_probe_at = self._probed_at + RETRY_S
            # On a thread, since it may hang.
            threading.Thread(target=self._run_probe, args=(self._writes_fail, self._failures), daemon=True).start()

    def _run_probe(self, writes_fail: bool, failures_before: int) -> None:
        try:
            self._probe(writes_fail)
        except Unavailable:
            pass
        except Exception as error:
            self.write_failed(getattr(error, "orig", error), refused=True)
        else:
            with self._lock:
                if self._failures == failures_before:
                    self._writes_fail, self._next_probe_at = False, time.monotonic() + TRUST_S
                    self.outage.ended()
        finally:
            self._idle.set()
