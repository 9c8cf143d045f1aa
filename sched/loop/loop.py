"""The one thread that owns the cache, and the bounded queue on which handlers put work for it.

A loop that is not started has no thread. Its owner then queues work with `submit_write`, `submit_read` and the
`offer` methods, none of which blocks, and calls `turn`.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from roost.common.context import Context
from roost.common.daemon.systemd import ThreadMonitor
from roost.common.daemon.threads import spawn
from roost.common.errors import Busy, Unavailable
from roost.common.logs import Clock, Outage
from roost.common.reports import Report, Usage
from roost.sched.filters.in_service import InService
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.batches import Batcher
from roost.sched.loop.fair_queue import FairQueue
from roost.sched.loop.jobs import LOG, Job
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.node_watch import NodeWatch
from roost.sched.loop.queue_runner import QueueRunner

T = TypeVar("T")

MAX_JOBS = 200
"""Fewer than there are handler threads, so that a thread is always free to reply "busy"."""
MAX_INSTANCES_WAITING = 5000
"""Beyond this, a project's requests for several instances are refused, so that its callers do not wait for long."""
SLICE_S = 0.005
WAIT_S = 60.0
FOLLOW_S = 2.0
"""How often an idle scheduler catches up, so that it is ready to take over."""
RETRY_S = 0.5
_BUSY = "the scheduler is busy; try again"


class Loop:
    def __init__(
        self,
        store: LedgerStore,
        broker: Outage | None = None,
        *,
        clock: Clock = time,
        metrics: Metrics | None = None,
        in_service: Callable[[], InService] | None = None,
        queue: QueueRunner | None = None,
    ) -> None:
        """Given `in_service`, which returns the current rule, the loop logs the nodes that go down and return."""
        self._store = store
        self._clock = clock
        self.metrics = metrics or Metrics()
        watch = NodeWatch(in_service) if in_service else None
        self._batcher = Batcher(store, broker or Outage(LOG, "the broker"), clock, self.metrics, watch, queue)
        self._monitor = ThreadMonitor("the ledger loop")
        self._ready = threading.Condition()
        self._stopping = False
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def depth(self) -> int:
        """How many callers wait."""
        return len(self._batcher.writes) + len(self._batcher.reads)

    @property
    def backlog(self) -> int:
        """How many reports wait."""
        return len(self._batcher.reports)

    def start(self) -> None:
        self._thread = spawn(self._run)
        spawn(partial(self._store.keep_alive.run, self._stopped))

    def stop(self) -> None:
        """Finish the queued work, then stop."""
        with self._ready:
            self._stopping = True
            self._ready.notify()
        if self._thread:
            self._thread.join()
        self._stopped.set()
        self._monitor.suspend()

    def turn(self) -> bool:
        """Run one batch of the queued work, commit it and answer. Returns False if the ledger could not be written."""
        return self._batcher.turn()

    def submit_write(
        self, context: Context, work: Callable[[Cache], T], instances: int = 0, *, resumable: bool = False
    ) -> Future[T]:
        """Like `write`, but returns at once. Raises `Busy` if the queue is full."""
        return self._submit(self._batcher.writes, context, work, instances, resumable)

    def submit_read(self, context: Context, work: Callable[[Cache], T], *, resumable: bool = False) -> Future[T]:
        """Like `read`, but returns at once. Raises `Busy` if the queue is full."""
        return self._submit(self._batcher.reads, context, work, 0, resumable)

    def write(self, context: Context, work: Callable[[Cache], T], instances: int = 0, *, resumable: bool = False) -> T:
        """Run `work`, which places `instances` instances, under the ledger's lock. Returns after the commit.

        If a commit loses to another scheduler's, `work` runs again, so it must change nothing but the cache. The time
        is charged to the context's project. If it is `resumable`, it may also be interrupted while it fills columns,
        and it may return None to run again after the commit. It keeps its place meanwhile, so a full queue spares it.
        """
        return _wait(self.submit_write(context, work, instances, resumable=resumable), context)

    def read(self, context: Context, work: Callable[[Cache], T], *, resumable: bool = False) -> T:
        """Run `work` on an up-to-date cache, and roll back its changes. The caller may keep the records it returns."""
        return _wait(self.submit_read(context, work, resumable=resumable), context)

    def read_sliced(self, context: Context, work: Callable[[Cache], Iterator[None]], limit_s: float = math.inf) -> None:
        """Run a long read a few milliseconds at a time, so that decisions go on in between.

        The read stops when `work` ends or `limit_s` has passed. The cache may change wherever `work` yields.
        """
        steps: Iterator[None] | None = None

        def run_slice(cache: Cache) -> bool:
            nonlocal steps
            steps = steps or work(cache)
            pause_at = self._clock.monotonic() + SLICE_S
            return any(self._clock.monotonic() >= pause_at for _ in steps)

        give_up_at = self._clock.monotonic() + limit_s
        while self.read(context, run_slice) and self._clock.monotonic() < give_up_at:
            pass

    def offer_usages(self, usages: Iterable[Usage]) -> None:
        self._batcher.reports.add_usages(usages)
        with self._ready:
            self._ready.notify()

    def offer_report(self, report: Report) -> None:
        self._batcher.reports.add_snapshots(report, report.snapshots, self._clock.time())
        with self._ready:
            self._ready.notify()

    def wait_for_reports(self) -> None:
        """Return once the reports that have been offered are in the ledger."""
        while self.read(Context(), lambda _: self.backlog):
            time.sleep(0.01)

    def _submit(
        self, queue: FairQueue, context: Context, work: Callable[[Cache], T], instances: int, resumable: bool
    ) -> Future[T]:
        reply: Future[T] = Future()
        expires = self._clock.monotonic() + _timeout_of(context)
        job = Job(work, context.request_id or "", expires, reply, instances, context.project_id or "", resumable)
        with self._ready:
            if self._stopping or not self._make_room_for(job):
                self.metrics.shed.inc()
                raise Busy("the scheduler is stopping" if self._stopping else _BUSY)
            job.number = self._batcher.arrivals = self._batcher.arrivals + 1
            queue.add(job)
            self._ready.notify()
        return reply

    def _make_room_for(self, job: Job) -> bool:
        """A full queue sheds from the project that has the most in it, so a flood turns nobody else away."""
        writes, reads = self._batcher.writes, self._batcher.reads
        if job.instances > 1 and sum(each.instances for each in writes.jobs_of(job.project)) >= MAX_INSTANCES_WAITING:
            return False
        if self.depth < MAX_JOBS:
            return True
        counts = Counter(writes.counts()) + Counter(reads.counts())
        for project, count in counts.most_common(1):
            if count > counts[job.project] + 1 and (shed := reads.take_newest(project) or writes.take_newest(project)):
                self.metrics.shed.inc()
                shed.error = Busy(_BUSY)
                shed.answer()
                return True
        return False

    def _run(self) -> None:
        while True:
            self._monitor.beat()
            with self._ready:
                if not self._batcher.has_unfinished_pass:
                    self._ready.wait_for(lambda: self._batcher.has_work or self._stopping, FOLLOW_S)
                if self._stopping and not self._batcher.has_work:
                    return
            if not self.turn():
                with self._ready:
                    self._ready.wait_for(lambda: self.depth or self._stopping, RETRY_S)
                if self._stopping:
                    self._batcher.reports.clear()


def _timeout_of(context: Context) -> float:
    return min(context.timeout_s or WAIT_S, 3600)


def _wait(reply: Future[T], context: Context) -> T:
    timeout_s = _timeout_of(context)
    try:
        return reply.result(timeout_s)
    except TimeoutError:
        raise Unavailable(f"the scheduler did not get to the request within {timeout_s:g} s") from None
    finally:
        del reply  # breaks a cycle through an error's traceback, which keeps the message until a full collection
