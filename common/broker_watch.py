"""Learns whether the broker works, from real messages and from a probe.

A scheduler or a conductor must both send and hear, so it casts to its own queue every second. An agent casts to no
queue, and only when it has sent nothing for a while or has cause for doubt. A client probes only when in doubt.
"""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import amqp.exceptions

from roost.common.config.oslo_private import RABBIT_LOGGER
from roost.common.logs import Outage

MAX_PROBES = 4
"""A probe can hang on a connection to a broker that has vanished, while a new connection would reach another."""

OwnQueue = tuple[str, str]
"""A server's topic and name."""

_RETRY_LINES = (
    "Connection failed",
    "AMQP server",
    "trying to reconnect",
    "Failed to publish message",
    "error during heartbeat",
)


class ProbeTimes(NamedTuple):
    pause_s: float = 1.0
    patience_s: float = 5.0
    idle_s: float = 30.0
    """The least pause for an idle agent. The most is half as long again, so that a fleet's probes are spread."""


class BrokerWatch:
    """`probe` casts to the queue that it is given, or to none. It may block, and raises the cause of a failure."""

    def __init__(
        self, outage: Outage, probe: Callable[[OwnQueue | None], None], times: ProbeTimes, *, enabled: bool = True
    ) -> None:
        self._outage = outage
        self._probe = probe
        self._times = times
        self._enabled = enabled
        self._lock = threading.Lock()
        self._started = self._serving = False
        self._queues: list[OwnQueue] = []
        self._has_sent = self._has_heard = False
        """Whether a message has been sent, and one received, since the last proof or failure."""
        self._proved_at = -math.inf
        self._asked_at: float | None = None
        """When the first probe since then began."""
        self._probes: list[float] = []
        """When each probe that is under way began."""
        self._doubt = threading.Event()
        self._stopped = threading.Event()

    def start(self) -> None:
        if self._started or not self._enabled:
            return
        with self._lock:
            if not self._started:
                self._started = True
                logging.getLogger(RABBIT_LOGGER).addFilter(self._filter_library_line)
                threading.Thread(target=self._run, name="broker watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._doubt.set()
        logging.getLogger(RABBIT_LOGGER).removeFilter(self._filter_library_line)

    @contextmanager
    def starting_server(self, queue: OwnQueue | None) -> Iterator[None]:
        """Wraps the start of a server, which blocks while the broker is away. Later probes go to `queue`."""
        self._serving = True
        self.start()
        self.suspect()
        yield
        self.heard()
        self.sent()
        if queue:
            with self._lock:
                self._queues.append(queue)
            self.suspect()

    def server_stopped(self, queue: OwnQueue | None) -> None:
        with self._lock:
            self._queues = [each for each in self._queues if each != queue]

    def sent(self) -> None:
        """The broker has taken a message."""
        self._has_sent = True
        self._check_proof()

    def heard(self) -> None:
        """The broker has delivered a message to a server."""
        self._has_heard = self._outage.recovering = True
        self._check_proof()

    def suspect(self) -> None:
        """Probe soon."""
        self._doubt.set()

    def _check_proof(self) -> None:
        if self._enabled and self._has_sent and (self._has_heard or not self._queues):
            with self._lock:
                self._has_sent = self._has_heard = False
                self._proved_at, self._asked_at = time.monotonic(), None
                self._outage.confirmed()

    def _failed(self, began: float, cause: object) -> None:
        with self._lock:
            if began > self._proved_at and not self._stopped.is_set():  # or else a later message has got through
                self._has_sent = self._has_heard = False
                self._asked_at = time.monotonic()
                self._outage.failed(cause)

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._doubt.clear()
            self._ask()
            self._stopped.wait(self._times.pause_s)
            asked_at = self._asked_at
            if asked_at is None:
                self._rest()
            elif time.monotonic() - asked_at >= self._times.patience_s:
                verb = "deliver" if self._has_sent else "take"
                cause = f"it did not {verb} a message within {self._times.patience_s:g} s"
                self._failed(asked_at, self._outage.cause or cause)

    def _rest(self) -> None:
        """Return when the next probe is due."""
        while not self._queues and not self._stopped.is_set():
            due_in = self._proved_at + self._times.idle_s - time.monotonic()
            if self._serving and due_in <= 0:
                return
            if self._doubt.wait(due_in + random.uniform(0, self._times.idle_s / 2) if self._serving else None):
                return

    def _ask(self) -> None:
        began = time.monotonic()
        with self._lock:
            self._asked_at = self._asked_at or began
            if len(self._probes) >= MAX_PROBES or (self._probes and began - self._probes[-1] < self._times.patience_s):
                return
            self._probes.append(began)
            queue = next(iter(self._queues), None)

        def probe() -> None:
            try:
                self._probe(queue)
            except Exception as error:  # kombu and amqp let their own errors through
                self._failed(began, error)
            else:
                self.sent()
            finally:
                with self._lock:
                    self._probes.remove(began)

        threading.Thread(target=probe, name="broker probe", daemon=True).start()

    def _filter_library_line(self, record: logging.LogRecord) -> bool:
        """Drop the library's line for each failed connection, unless it logs at DEBUG. A line only hastens a probe."""
        if record.levelno >= logging.INFO:
            self.suspect()
        if logging.getLogger(RABBIT_LOGGER).isEnabledFor(logging.DEBUG):
            return True
        if record.exc_info and isinstance(record.exc_info[1], OSError | amqp.exceptions.ConnectionError):
            return False  # the connection went under it, as between a message and its acknowledgement
        text = record.getMessage()
        return not any(sign in text for sign in _RETRY_LINES)
