"""Takes waiting work in batches, so that one commit serves many. It has no thread, and never waits.

A batch takes usage casts first, because they free capacity; then waiting requests; then callers' jobs; then snapshots,
and waiting requests again. Each kind has its own share of time, so none can starve another. A job that fills new
columns or searches for long gives way to those that wait, and no long job begins while another project's job waits for
the commit.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from roost.common.errors import Unavailable
from roost.common.logs import Clock, Outage, events
from roost.common.reports import Usage
from roost.sched.claims import reports
from roost.sched.fleet.liveness import count_silence, discount_outage
from roost.sched.ledger.cache import Cache, Change
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.deafness import Deafness
from roost.sched.loop.fair_queue import FairQueue
from roost.sched.loop.jobs import LOG, Job
from roost.sched.loop.metrics import Metrics
from roost.sched.loop.node_watch import NodeWatch
from roost.sched.loop.queue_runner import QueueRunner
from roost.sched.loop.report_queue import QueuedSnapshot, ReportQueue
from roost.sched.loop.time_slice import TimeSlice

USAGES_PER_BATCH = 250
"""They take about as long as `JOBS_S`."""
JOBS_S = 0.02
SNAPSHOTS_S = 0.02
SNAPSHOTS_BESIDE_JOBS = 0.25
"""The time for snapshots per second of callers' jobs. With less, overload would make a large fleet look down."""
LOOK_S = 1.0
STALL_S = 30.0
"""After this long without a look at the nodes, the process was frozen, and their reports may be on the broker."""


class Batcher:
    """Any thread may add to the three queues. Only one may call `turn`."""

    def __init__(
        self,
        store: LedgerStore,
        broker: Outage,
        clock: Clock,
        metrics: Metrics,
        watch: NodeWatch | None,
        queue: QueueRunner | None,
    ) -> None:
        self._store = store
        self._deafness = Deafness(broker, clock)
        self._watch = watch
        self._queue = queue
        self._turn_began = clock.time()
        self._looked_at = -math.inf
        self._clock = clock
        self._metrics = metrics
        self.writes = FairQueue()
        self.reads = FairQueue()
        self.reports = ReportQueue()
        self.arrivals = 0
        """The `number` of the last job that was queued."""

    @property
    def has_work(self) -> bool:
        return bool(self.writes or self.reads or self.reports)

    @property
    def has_unfinished_pass(self) -> bool:
        return bool(self._queue and self._queue.unfinished)

    def turn(self) -> bool:
        """Run a batch of writes and one of reads, or else only catch up. Returns False if a write failed."""
        self._turn_began = self._clock.time()
        writing = bool(self.writes or self.reports or self._deafness.to_forgive(reports_wait=False))
        writing = writing or self.has_unfinished_pass
        succeeded = self._write_batch() if writing else True
        if self.reads or not writing:
            self._read_batch()
        if self._clock.monotonic() >= self._looked_at + LOOK_S:
            self._look_at_nodes()
            if succeeded and self._queue and self._queue.is_due(self._store.cache, self._clock.time()):
                succeeded = self._write_batch()
        return succeeded

    def _write_batch(self) -> bool:
        done: list[Job] = []
        usages = self.reports.take_usages(USAGES_PER_BATCH)
        snapshots: list[QueuedSnapshot] = []
        outage: tuple[float, float] | None = None

        passes: list[Job] = []
        seen = 0

        def serve_queue(cache: Cache) -> None:
            nonlocal seen
            if self._queue and (not passes or len(cache.changes) > seen):
                passes.append(self._queue.run(cache, seen if passes else 0, self._clock))
                seen = len(cache.changes)

        def work(cache: Cache) -> None:
            nonlocal outage
            if outage := self._deafness.to_forgive(bool(snapshots or self.reports)):
                discount_outage(cache, *outage)
            passes.clear()
            if done:  # the commit lost and was rolled back; taking more work would make the next likelier to lose
                if self._queue:
                    self._queue.rolled_back()
                done[:] = [job for job in done if self._run(job, cache, self.writes)]
                serve_queue(cache)
            else:
                self._fill(cache, usages, done, snapshots, serve_queue)

        try:
            self._store.transact(work)
        except Exception as error:
            self._fail(error, [*done, *self.writes.take_all()])
            if self._queue:
                self._queue.rolled_back()
            if isinstance(error, Unavailable):  # after any other failure, the reports could cause it again
                self.reports.add_usages(usages)
                for report, snapshot, at in snapshots:
                    self.reports.add_snapshots(report, [snapshot], at)
            return False
        if outage:
            self._deafness.forgiven()
            if self._watch:
                self._watch.interrupt()
        for job in done:
            if job.has_more_pieces:
                self.writes.add(job, first=True)
            else:
                job.answer()
        self._log_claims([*done, *passes])
        if self._queue:
            self._queue.committed([*done, *passes], self._metrics)
        return True

    def _log_claims(self, jobs: Sequence[Job]) -> None:
        found = [each for job in jobs for each in job.claim_events(self._store.cache)]
        for what, count in Counter(what for what, _ in found).items():
            self._metrics.claims.labels(what).inc(count)
        events(LOG, found)

    def _fill(
        self,
        cache: Cache,
        usages: Sequence[Usage],
        done: list[Job],
        snapshots: list[QueuedSnapshot],
        serve_queue: Callable[[Cache], None],
    ) -> None:
        """Execute work for as long as each kind's share lasts, and add what was taken to `done` and `snapshots`."""
        monotonic = self._clock.monotonic

        def execute(job: Job, now: float) -> None:
            done.append(job)
            job.execute(cache, now)

        for usage in usages:
            execute(Job(partial(reports.apply_usage, usage=usage), usage.request_id), 0)
        if usages or self.has_unfinished_pass:
            serve_queue(cache)
        callers, start = bool(self.writes), monotonic()
        projects: set[str] = set()
        while monotonic() < start + JOBS_S and (job := self.writes.take()):
            if job.is_long and projects - {job.project}:
                self.writes.add(job, first=True)
                break
            if not self._run(job, cache, self.writes):
                break
            done.append(job)
            projects.add(job.project)
        now = monotonic()
        end = now + (max(SNAPSHOTS_BESIDE_JOBS * (now - start), 0.001) if callers else SNAPSHOTS_S)
        while monotonic() < end and (callers or not self.writes) and (taken := self.reports.take_snapshot()):
            snapshots.append(taken)
            execute(Job(partial(self._apply_snapshot, arrival=taken), ""), now)
        serve_queue(cache)

    def _apply_snapshot(self, cache: Cache, arrival: QueuedSnapshot) -> None:
        """It counts from its arrival: one that waited out an outage must not revive a node that has died since."""
        report, snapshot, at = arrival
        if known := cache.heartbeats.get(snapshot.spec.id):
            at = max(at, min(known.heard_at, self._clock.time()))  # keeps what has been forgiven
        reports.apply_snapshot(cache, report, snapshot, at)

    def _read_batch(self) -> None:
        """A read sees all that was committed before it came, so one that comes after the refresh waits for the next."""
        arrived = self.arrivals
        try:
            self._store.refresh()
        except Exception as error:
            self._fail(error, self.reads.take_all())
            return
        cache, end = self._store.cache, self._clock.monotonic() + JOBS_S
        while self._clock.monotonic() < end and (job := self.reads.take()):
            if job.number > arrived:
                self.reads.add(job, first=True)
                break
            with cache.trial():
                if not self._run(job, cache, self.reads):
                    break
            job.answer()

    def _run(self, job: Job, cache: Cache, queue: FairQueue) -> bool:
        """Execute a job, and charge its caller's project. If it is interrupted, put it back and return False."""

        def others_wait() -> bool:
            return any(
                n and key != job.project for each in (self.writes, self.reads) for key, n in each.counts().items()
            )

        slice_ = TimeSlice(self._clock.monotonic, others_wait)
        finished = job.execute(cache, slice_.start, slice_)
        if job.reply:
            queue.charge(job.project, self._clock.monotonic() - slice_.start)
        if not finished:
            queue.add(job, first=True)
        return finished

    def _look_at_nodes(self) -> None:
        """Count the nodes' silence, and log those that went down or returned. It takes the lock only to write."""
        watch, hearing_at, now = self._watch, self._deafness.hearing_at(), self._clock.monotonic()
        if watch and now > self._looked_at + STALL_S:
            watch.interrupt()
        self._looked_at = now
        if hearing_at is None:
            return
        changes: list[Change] = []

        def work(cache: Cache) -> None:
            count_silence(cache, hearing_at)
            for node in watch.findings(cache, hearing_at, self.reports) if watch else ():
                cache.put(node)
            changes[:] = cache.changes

        try:
            with self._store.cache.trial():
                work(self._store.cache)
            if changes:
                self._store.transact(work)
                if watch:
                    watch.log(self._store.cache, changes, hearing_at)
        except Exception as error:
            self._fail(error, [])

    def _fail(self, error: Exception, jobs: Sequence[Job]) -> None:
        if isinstance(error, Unavailable):
            self._deafness.database_failed(self._turn_began)  # a database that hangs is slow to fail
        else:
            LOG.error("the ledger failed", exc_info=error)
        message = error.message if isinstance(error, Unavailable) else "the ledger failed; see the scheduler's log"
        for job in jobs:
            if job.reply:
                job.reply.set_exception(Unavailable(message))
