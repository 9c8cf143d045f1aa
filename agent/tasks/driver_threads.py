"""The threads that carry out an agent's tasks. Projects take turns, so one's batch delays another by one task."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from roost.agent.claims.tracker import Task
from roost.common.orders import Ack


class DriverThreads:
    def __init__(self, threads: int, perform: Callable[[Task], Ack]) -> None:
        self._perform = perform
        self._executor = ThreadPoolExecutor(threads, "driver")
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[tuple[Task, Future[Ack]]]] = {}
        """By project, in the order of their turns."""
        self._stopping = False

    def submit(self, task: Task) -> Future[Ack]:
        """It is cancelled if the agent stops first. The task is in the journal, and its order comes again."""
        future: Future[Ack] = Future()
        with self._lock:
            if self._stopping:
                future.cancel()
            else:
                self._waiting.setdefault(task.claim.project, deque()).append((task, future))
                self._executor.submit(self._run_next)
        return future

    def stop(self) -> None:
        """Waits for the tasks in progress."""
        with self._lock:
            self._stopping, waiting, self._waiting = True, self._waiting, {}
        for tasks in waiting.values():
            for _, future in tasks:
                future.cancel()
        self._executor.shutdown()

    def _run_next(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            project = next(iter(self._waiting))
            tasks = self._waiting.pop(project)
            task, future = tasks.popleft()
            if tasks:
                self._waiting[project] = tasks
        try:
            future.set_result(self._perform(task))
        except BaseException as error:
            future.set_exception(error)
