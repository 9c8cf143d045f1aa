"""Keeps one project's writes from taking the processor from the others' (rule 36).

Under eventlet a thread runs until it waits. A small build waits dozens of times, and each time for every other thread
that has work. So a project has only a few writes in progress, and large batches are stored in pieces, with pauses.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar
from weakref import WeakValueDictionary

from roost.common.chunks import chunks

T = TypeVar("T")

WRITES_PER_PROJECT = 2
LONGEST_WAIT_S = 2.0
"""Writes that are slower than this wait for the database, not the processor, and need not hold back the rest."""
PIECE = 100
RECENT_S = 0.25
"""A project that has just written is likely to be in the middle of an operation."""
LONGEST_PAUSE_S = 0.1


class Pacer:
    def __init__(
        self,
        sleep: Callable[[float], object] = time.sleep,
        monotonic: Callable[[], float] = time.monotonic,
        cpu_time: Callable[[], float] = time.process_time,
    ) -> None:
        self._sleep = sleep
        self._monotonic = monotonic
        self._cpu_time = cpu_time
        self._lock = threading.Lock()
        self._slots: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._latest = self._before = "", -math.inf
        """The last two projects that made a small write, and when."""
        self._resume_at = -math.inf
        self._cpu_counted = cpu_time()

    @contextmanager
    def writing(self, project: str, instances: int) -> Iterator[None]:
        """Enter it before the transaction begins, so that nothing is locked during the wait."""
        with self._lock:
            slots = self._slots.setdefault(project, threading.Semaphore(WRITES_PER_PROJECT))
            if instances <= PIECE:
                self._before = self._before if self._latest[0] == project else self._latest
                self._latest = project, self._monotonic()
        has_slot = slots.acquire(timeout=LONGEST_WAIT_S)
        try:
            yield
        finally:
            if has_slot:
                slots.release()

    def pieces(self, items: Sequence[T], project: str) -> Iterator[Sequence[T]]:
        """While another project writes, each piece of a batch follows a pause as long as the work since the last."""
        for piece in chunks(items, PIECE):
            if len(items) > PIECE:
                self._give_way(project)
            yield piece

    def _give_way(self, project: str) -> None:
        """All batches pause together."""
        now = self._monotonic()
        _, written_at = self._before if self._latest[0] == project else self._latest
        if now >= self._resume_at and now - written_at < RECENT_S:
            self._resume_at = now + min(self._cpu_time() - self._cpu_counted, LONGEST_PAUSE_S)
        if (pause_s := self._resume_at - now) > 0:
            self._sleep(pause_s)
        self._cpu_counted = self._cpu_time()
