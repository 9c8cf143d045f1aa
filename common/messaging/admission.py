"""Shares a server's handler threads among callers, and refuses the calls that would wait long for one.

Each project's calls wait in a line of their own, and all casts in one more.
"""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from roost.common.messaging.workers import Workers

LOG = logging.getLogger(__name__)

M = TypeVar("M")

SHARE = 3
"""A line may use this many times the threads that are free, so the first to flood takes three quarters of them."""
PATIENCE_S = 0.3
SWEEP_S = 0.05
CALLS_WHILE_BEHIND = 4
MAX_WAITING = 4000
"""Beyond this, messages stay with the broker."""

_CASTS = object()


class _Waiting(NamedTuple, Generic[M]):
    message: M
    since: float


class Admission(Generic[M]):
    """`handle` gets each message on a thread of its own, unless `refuse` gets it."""

    def __init__(self, threads: int, handle: Callable[[M], None], refuse: Callable[[Sequence[M]], None]) -> None:
        self._threads = self._free = threads
        self._handle = handle
        self._refuse = refuse
        self._workers = Workers("handler")
        self._changed = threading.Condition(threading.Lock())
        self._running: Counter[Hashable] = Counter()
        self._lines: dict[Hashable, deque[_Waiting[M]]] = {}
        self._waiting = 0
        self._refused: list[M] = []
        self._sweeping = False
        self._arrivals: Counter[str] | None = None

    def note_backlog(self, is_long: bool) -> None:
        """Call it often, from the thread that offers messages, to say whether many more wait on the broker.

        Handlers would slow that thread down, so until the next note each project gets only a few.
        """
        self._arrivals = Counter() if is_long else None

    def offer_call(self, message: M, project: str) -> None:
        if self._arrivals is not None:
            self._arrivals[project] += 1
            if self._arrivals[project] > CALLS_WHILE_BEHIND:
                with self._changed:
                    self._changed.wait_for(lambda: len(self._refused) < MAX_WAITING)
                    self._refused.append(message)
                    self._begin_sweeping()
                return
        self._offer(message, project)

    def offer_cast(self, message: M) -> None:
        """A cast is never refused, since its sender would not learn of that. It waits as long as it takes."""
        self._offer(message, _CASTS)

    def drain(self) -> None:
        """Return once every message has been handled or refused."""
        with self._changed:
            self._changed.wait_for(lambda: self._free == self._threads and not self._sweeping)

    def _offer(self, message: M, line: Hashable) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting < MAX_WAITING)
            if line not in self._lines and self._may_start(line):
                self._start(line, message)
            else:
                self._lines.setdefault(line, deque()).append(_Waiting(message, time.monotonic()))
                self._waiting += 1
                self._begin_sweeping()

    def _may_start(self, line: Hashable) -> bool:
        return self._running[line] < SHARE * self._free

    def _start(self, line: Hashable, message: M) -> None:
        self._running[line] += 1
        self._free -= 1
        self._workers.run(partial(self._work, line, message))

    def _take(self, line: Hashable) -> M:
        message = self._lines[line].popleft().message
        if not self._lines[line]:
            del self._lines[line]
        self._waiting -= 1
        return message

    def _work(self, line: Hashable, message: M) -> None:
        try:
            self._handle(message)
        finally:
            self._finish(line)

    def _finish(self, line: Hashable) -> None:
        """Give the free threads to the lines that have the fewest."""
        with self._changed:
            self._free += 1
            self._running[line] -= 1
            if not self._running[line]:
                del self._running[line]
            while self._lines and self._may_start(line := min(self._lines, key=self._running.__getitem__)):
                self._start(line, self._take(line))
            self._changed.notify_all()

    def _begin_sweeping(self) -> None:
        if not self._sweeping:
            self._sweeping = True
            self._workers.run(self._sweep)

    def _sweep(self) -> None:
        while True:
            time.sleep(SWEEP_S)
            with self._changed:
                overdue = self._take_overdue()
                self._sweeping = bool(overdue or self._lines)
                self._changed.notify_all()
                if not self._sweeping:
                    return
            try:
                self._refuse(overdue)
            except Exception:  # or no call would ever be refused again
                LOG.exception("cannot refuse calls")

    def _take_overdue(self) -> list[M]:
        overdue, self._refused = self._refused, []
        limit = time.monotonic() - PATIENCE_S
        for line in self._lines.keys() - {_CASTS}:
            while line in self._lines and self._lines[line][0].since < limit:
                overdue.append(self._take(line))
        return overdue
