"""Takes waiting work in batches, so that one commit serves many. It has no thread, and never waits.

A batch takes usage casts first, because they free capacity; then callers' jobs; then snapshots. Each kind has its
own share of time, so none can starve another.
"""

from collections import deque
from collections.abc import Sequence
from functools import partial

from roost.common.errors import Unavailable
from roost.common.logs import Clock, Outage
from roost.common.reports import Report, Snapshot, Usage
from roost.sched.claims import reports
from roost.sched.fleet.liveness import discount_outage
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.jobs import LOG, Job
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.report_queue import ReportQueue

USAGES_PER_BATCH = 1000
JOBS_S = 0.05
SNAPSHOTS_S = 0.02
SNAPSHOTS_BESIDE_JOBS = 0.25
"""The time for snapshots per second of callers' jobs. With less, overload would make a large fleet look down."""


class Batcher:
    """Any thread may add to the three queues. Only one may call `turn`."""

    def __init__(self, store: LedgerStore, broker: Outage, clock: Clock, metrics: Metrics) -> None:
        self._store = store
        self._broker = broker
        self._outage_since: float | None = None
        self._clock = clock
        self._metrics = metrics
        self.writes: deque[Job] = deque()
        self.reads: deque[Job] = deque()
        self.reports = ReportQueue()

    @property
    def has_work(self) -> bool:
        return bool(self.writes or self.reads or self.reports)

    def turn(self) -> bool:
        """Run a batch of writes and one of reads, or else only catch up. Returns False if a write failed."""
        if self._broker.since and not self._outage_since:
            self._outage_since = self._broker.since
        writing = bool(self.writes or self.reports) or self._outage_has_ended()
        succeeded = self._write_batch() if writing else True
        if self.reads or not writing:
            self._read_batch()
        return succeeded

    def _outage_has_ended(self) -> bool:
        return self._outage_since is not None and not self._broker.since

    def _write_batch(self) -> bool:
        done: list[Job] = []
        usages = self.reports.take_usages(USAGES_PER_BATCH)
        snapshots: list[tuple[Report, Snapshot]] = []
        outage_since = self._outage_since if self._outage_has_ended() else None

        def work(cache: Cache) -> None:
            if outage_since:
                discount_outage(cache, outage_since, self._clock.time())
            if done:  # the commit lost and was rolled back; taking more work would make the next likelier to lose
                for job in done:
                    job.execute(cache, self._clock.monotonic())
            else:
                self._fill(cache, usages, done, snapshots)

        try:
            self._store.transact(work)
        except Exception as error:
            self._fail(error, done, self.writes)
            if isinstance(error, Unavailable):  # after any other failure, the reports could cause it again
                self.reports.add_usages(usages)
                for report, snapshot in snapshots:
                    self.reports.add_snapshots(report, [snapshot])
            return False
        if outage_since:
            self._outage_since = None
        for job in done:
            job.answer()
        for job in done:
            job.log_claims(self._store.cache, self._metrics)
        return True

    def _fill(
        self, cache: Cache, usages: Sequence[Usage], done: list[Job], snapshots: list[tuple[Report, Snapshot]]
    ) -> None:
        """Execute work for as long as each kind's share lasts, and add what was taken to `done` and `snapshots`."""
        monotonic = self._clock.monotonic

        def execute(job: Job, now: float) -> None:
            done.append(job)
            job.execute(cache, now)

        for usage in usages:
            execute(Job(partial(reports.apply_usage, usage=usage), usage.request_id), 0)
        callers, start = bool(self.writes), monotonic()
        while self.writes and (now := monotonic()) < start + JOBS_S:
            execute(self.writes.popleft(), now)
        now = monotonic()
        end = now + (max(SNAPSHOTS_BESIDE_JOBS * (now - start), 0.001) if callers else SNAPSHOTS_S)
        while monotonic() < end and (callers or not self.writes) and (taken := self.reports.take_snapshot()):
            snapshots.append(taken)
            apply = partial(reports.apply_snapshot, report=taken[0], snapshot=taken[1], now=self._clock.time())
            execute(Job(apply, ""), now)

    def _read_batch(self) -> None:
        waiting = deque(self.reads.popleft() for _ in range(len(self.reads)))
        try:
            self._store.refresh()
        except Exception as error:
            self._fail(error, [], waiting)
            return
        cache, end = self._store.cache, self._clock.monotonic() + JOBS_S
        while waiting and (now := self._clock.monotonic()) < end:
            job = waiting.popleft()
            with cache.trial():
                job.execute(cache, now)
            job.answer()
        self.reads.extendleft(reversed(waiting))

    def _fail(self, error: Exception, taken: list[Job], queue: deque[Job]) -> None:
        if isinstance(error, Unavailable):
            self._outage_since = self._outage_since or self._clock.time()
        else:
            LOG.error("the ledger failed", exc_info=error)
        message = error.message if isinstance(error, Unavailable) else "the ledger failed; see the scheduler's log"
        for job in [*taken, *(queue.popleft() for _ in range(len(queue)))]:
            if job.reply:
                job.reply.set_exception(Unavailable(message))
