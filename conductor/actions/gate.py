"""Keeps one project's requests from taking all the handlers' threads, database connections and processor time."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from roost.common import bus
from roost.common.context import Context
from roost.common.errors import Busy, quoted

RUNNING = 8
WAITING = 200
"""With `RUNNING`, it is less than the number of threads that the HTTP server or the bus has for handlers."""


class Gate:
    """A few requests of each project run at once, and the rest wait in order of arrival."""

    def __init__(self, running: int = RUNNING, waiting: int = WAITING) -> None:
        self._running = running
        self._waiting = waiting
        self._lock = threading.Lock()
        self._queues: dict[str, deque[threading.Event]] = {}
        """For each project, its requests in order of arrival. The first `running` of them are running."""

    @contextmanager
    def turn(self, project: str) -> Iterator[None]:
        ticket = threading.Event()
        with self._lock:
            queue = self._queues.setdefault(project, deque())
            if len(queue) >= self._running + self._waiting:
                raise Busy(f"the project {quoted(project)} has {self._waiting} requests waiting; try again")
            queue.append(ticket)
            must_wait = len(queue) > self._running
        try:
            if must_wait:
                ticket.wait()
            yield
        finally:
            with self._lock:
                queue.remove(ticket)
                if len(queue) >= self._running:
                    queue[self._running - 1].set()
                elif not queue:
                    del self._queues[project]


class GatedEndpoint(bus.Endpoint):
    """A call that names no project is an agent's or an operator's, and never waits."""

    def __init__(self, gate: Gate, methods: Mapping[str, bus.Method], *handlers: object) -> None:
        super().__init__(methods, *handlers)
        self._gate = gate

    def handler_of(self, name: str) -> Callable[..., Any]:
        handler = super().handler_of(name)

        @functools.wraps(handler)
        def gated(context: Context, **arguments: Any) -> Any:
            with self._gate.turn(context.project_id) if context.project_id else nullcontext():
                return handler(context, **arguments)

        return gated
