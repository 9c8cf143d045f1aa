"""The one thread that owns the cache. Handlers queue work for it, and one commit serves a whole batch.

A batch takes usage casts first, because they free capacity; then callers' jobs; then snapshots. Each kind has its
own share of time, so none can starve another.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from roost.common.claims import ClaimState
from roost.common.context import Context
from roost.common.daemon.systemd import ThreadMonitor
from roost.common.daemon.threads import spawn
from roost.common.errors import Busy, RoostError, Unavailable
from roost.common.logs import Outage, event
from roost.common.messaging import BROKER
from roost.common.reports import Report, Snapshot, Usage
from roost.sched.claims import reports
from roost.sched.fleet.liveness import discount_outage
from roost.sched.ledger.cache import Cache, Change
from roost.sched.ledger.records import ClaimRecord
from roost.sched.ledger.store import LedgerStore, check_loadable
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.report_queue import ReportQueue

LOG = logging.getLogger("roost.sched.loop")  # the name that operators filter on: see docs/operations.md

T = TypeVar("T")

MAX_JOBS = 200
"""Fewer than there are handler threads, so that a thread is always free to reply "busy"."""
MAX_INSTANCES_WAITING = 5000
"""Beyond this, requests for several instances are refused, so that no caller waits for long behind them."""
USAGES_PER_BATCH = 1000
JOBS_S = 0.05
SNAPSHOTS_S = 0.02
SNAPSHOTS_BESIDE_JOBS = 0.25
"""The time for snapshots per second of callers' jobs. With less, overload would make a large fleet look down."""
SLICE_S = 0.005
WAIT_S = 60.0
FOLLOW_S = 2.0
"""How often an idle scheduler catches up, so that it is ready to take over."""


@dataclass(slots=True)
class _Job:
    work: Callable[[Cache], Any]
    request_id: str
    expires: float = float("inf")
    reply: Future[Any] | None = None
    instances: int = 0
    result: Any = None
    error: RoostError | None = None
    changes: Sequence[Change] = field(default=())


class Loop:
    def __init__(self, store: LedgerStore, broker: Outage = BROKER.outage) -> None:
        self._broker = broker
        self._outage_since: float | None = None
        self._store = store
        self.metrics = Metrics()
        self._monitor = ThreadMonitor("the ledger loop")
        self._ready = threading.Condition()
        self._writes: deque[_Job] = deque()
        self._reads: deque[_Job] = deque()
        self._reports = ReportQueue()
        self._stopping = False
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def depth(self) -> int:
        """How many callers wait."""
        return len(self._writes) + len(self._reads)

    @property
    def backlog(self) -> int:
        """How many reports wait."""
        return len(self._reports)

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

    def write(self, context: Context, work: Callable[[Cache], T], instances: int = 0) -> T:
        """Run `work`, which places `instances` instances, under the ledger's lock. Returns after the commit."""
        return self._submit(self._writes, context, work, instances)

    def read(self, context: Context, work: Callable[[Cache], T]) -> T:
        """Run `work` on an up-to-date cache, and roll back its changes. The caller may keep the records it returns."""
        return self._submit(self._reads, context, work)

    def read_sliced(self, context: Context, work: Callable[[Cache], Iterator[None]], limit_s: float = math.inf) -> None:
        """Run a long read a few milliseconds at a time, so that decisions go on in between.

        The read stops when `work` ends or `limit_s` has passed. The cache may change wherever `work` yields.
        """
        steps: Iterator[None] | None = None

        def run_slice(cache: Cache) -> bool:
            nonlocal steps
            steps = steps or work(cache)
            pause_at = time.monotonic() + SLICE_S
            return any(time.monotonic() >= pause_at for _ in steps)

        give_up_at = time.monotonic() + limit_s
        while self.read(context, run_slice) and time.monotonic() < give_up_at:
            pass

    def offer_usages(self, usages: Iterable[Usage]) -> None:
        self._reports.add_usages(usages)
        with self._ready:
            self._ready.notify()

    def offer_report(self, report: Report) -> None:
        self._reports.add_snapshots(report, report.snapshots)
        with self._ready:
            self._ready.notify()

    def wait_for_reports(self) -> None:
        """Return once the reports that have been offered are in the ledger."""
        while self.read(Context(), lambda _: self.backlog):
            time.sleep(0.01)

    def _submit(self, queue: deque[_Job], context: Context, work: Callable[[Cache], T], instances: int = 0) -> T:
        timeout_s = min(context.timeout_s or WAIT_S, 3600)
        reply: Future[T] = Future()
        with self._ready:
            if self._stopping or self._is_full(instances):
                self.metrics.shed.inc()
                raise Busy("the scheduler is stopping" if self._stopping else "the scheduler is busy; try again")
            queue.append(_Job(work, context.request_id or "", time.monotonic() + timeout_s, reply, instances))
            self._ready.notify()
        try:
            return reply.result(timeout_s)
        except TimeoutError:
            raise Unavailable(f"the scheduler did not get to the request within {timeout_s:g} s") from None
        finally:
            del reply  # breaks a cycle through an error's traceback, which keeps the message until a full collection

    def _is_full(self, instances: int) -> bool:
        if self.depth >= MAX_JOBS:
            return True
        return instances > 1 and sum(job.instances for job in self._writes.copy()) >= MAX_INSTANCES_WAITING

    def _run(self) -> None:
        while True:
            self._monitor.beat()
            with self._ready:
                busy = self._ready.wait_for(lambda: self._has_changes() or self._reads or self._stopping, FOLLOW_S)
                if self._stopping and not self._has_changes() and not self._reads:
                    return
            if self._broker.since and not self._outage_since:
                self._outage_since = self._broker.since
            if self._has_changes() or self._outage_has_ended():
                self._write_batch()
            if self._reads or not busy:
                self._read_batch()

    def _has_changes(self) -> bool:
        return bool(self._writes or self._reports)

    def _outage_has_ended(self) -> bool:
        return self._outage_since is not None and not self._broker.since

    def _write_batch(self) -> None:
        done: list[_Job] = []
        usages = self._reports.take_usages(USAGES_PER_BATCH)
        snapshots: list[tuple[Report, Snapshot]] = []
        outage_since = self._outage_since if self._outage_has_ended() else None

        def work(cache: Cache) -> None:
            if outage_since:
                discount_outage(cache, outage_since, time.time())
            if done:  # the commit lost and was rolled back; taking more work would make the next likelier to lose
                for job in done:
                    _execute(cache, job)
                return
            for usage in usages:
                done.append(_execute(cache, _Job(partial(reports.apply_usage, usage=usage), usage.request_id)))
            callers, start = bool(self._writes), time.monotonic()
            _execute_for(JOBS_S, cache, self._writes, done)
            now = time.monotonic()
            end = now + (max(SNAPSHOTS_BESIDE_JOBS * (now - start), 0.001) if callers else SNAPSHOTS_S)
            while time.monotonic() < end and (callers or not self._writes) and (taken := self._reports.take_snapshot()):
                snapshots.append(taken)
                apply = partial(reports.apply_snapshot, report=taken[0], snapshot=taken[1], now=time.time())
                done.append(_execute(cache, _Job(apply, "")))

        try:
            self._store.transact(work)
        except Exception as error:
            self._fail(error, done, self._writes)
            self._put_back(usages, snapshots, isinstance(error, Unavailable))
        else:
            if outage_since:
                self._outage_since = None
            for job in done:
                _answer(job)
            for job in done:
                _log_claims(self._store.cache, job, self.metrics)

    def _read_batch(self) -> None:
        waiting = deque(self._reads.popleft() for _ in range(len(self._reads)))
        try:
            self._store.refresh()
        except Exception as error:
            self._fail(error, [], waiting)
            return
        cache, end = self._store.cache, time.monotonic() + JOBS_S
        while waiting and time.monotonic() < end:
            with cache.trial():
                job = _execute(cache, waiting.popleft())
            _answer(job)
        self._reads.extendleft(reversed(waiting))

    def _fail(self, error: Exception, taken: list[_Job], queue: deque[_Job]) -> None:
        if isinstance(error, Unavailable):
            self._outage_since = self._outage_since or time.time()
        else:
            LOG.error("the ledger failed", exc_info=error)
        message = error.message if isinstance(error, Unavailable) else "the ledger failed; see the scheduler's log"
        for job in [*taken, *(queue.popleft() for _ in range(len(queue)))]:
            if job.reply:
                job.reply.set_exception(Unavailable(message))

    def _put_back(self, usages: list[Usage], snapshots: list[tuple[Report, Snapshot]], passing: bool) -> None:
        """Requeue reports after an outage. After any other failure drop them, since they could cause it again."""
        if self._stopping:
            self._reports.clear()
        elif passing:
            self._reports.add_usages(usages)
            for report, snapshot in snapshots:
                self._reports.add_snapshots(report, [snapshot])
        with self._ready:
            self._ready.wait_for(lambda: self.depth or self._stopping, 0.5)


def _execute_for(seconds: float, cache: Cache, queue: deque[_Job], done: list[_Job]) -> None:
    end = time.monotonic() + seconds
    while queue and time.monotonic() < end:
        done.append(_execute(cache, queue.popleft()))


def _execute(cache: Cache, job: _Job) -> _Job:
    """Run one job. If it fails, only its own changes are rolled back."""
    mark = len(cache.changes)
    job.result = job.error = None  # it may have run before, in a batch whose commit lost
    try:
        if time.monotonic() > job.expires:
            raise Busy("the caller had stopped waiting")
        job.result = job.work(cache)
        check_loadable(cache.changes[mark:])
    except RoostError as error:
        job.error = error.with_traceback(None)
    except Exception:
        LOG.exception("a request failed request=%s", job.request_id)
        job.error = RoostError(f"the scheduler failed unexpectedly; its log has more under {job.request_id}")
    if job.error:
        cache.roll_back(mark)
    job.changes = cache.changes[mark:]
    return job


def _answer(job: _Job) -> None:
    if job.reply and job.error:
        job.reply.set_exception(job.error)
    elif job.reply:
        job.reply.set_result(job.result)
    elif job.error:
        event(LOG, "ignored a report", logging.WARNING, request=job.request_id, cause=job.error.message)


def _log_claims(cache: Cache, job: _Job, metrics: Metrics) -> None:
    for _, _, old, new in job.changes:
        record = new or old
        if not isinstance(record, ClaimRecord) or (isinstance(old, ClaimRecord) and new and old.state is record.state):
            continue
        if new:
            what = str(record.state)
        else:
            what = "lapsed" if record.state is ClaimState.RESERVED and not job.request_id else "released"
        metrics.claims.labels(what).inc()
        claim = record.claim
        node = cache.providers.get(claim.node)
        request = job.request_id or claim.request_id
        event(
            LOG,
            what,
            request=request,
            instance=claim.instance,
            claim=claim.id,
            node=node.name if node else "",
        )
