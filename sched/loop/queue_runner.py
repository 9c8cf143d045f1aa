"""Gives the queue its part of each batch, and tells the conductors what has come of it."""

import logging
import threading
from collections.abc import Sequence
from functools import partial

from roost.common.errors import Busy
from roost.common.logs import Clock, event
from roost.sched.fleet.catch_up import CatchUp
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Eviction, Quota, WaitingRequest
from roost.sched.loop.jobs import LOG, Job
from roost.sched.loop.metrics import Metrics
from roost.sched.queue.dispatcher import Dispatcher

PASS_S = 0.02


class QueueRunner:
    def __init__(self, dispatcher: Dispatcher, catch_up: CatchUp) -> None:
        self._dispatcher = dispatcher
        self._catch_up = catch_up
        self.has_news = threading.Event()
        """Whoever tells the conductors clears this."""

    @property
    def unfinished(self) -> bool:
        return self._dispatcher.unfinished

    def is_due(self, cache: Cache, now: float) -> bool:
        return self._dispatcher.is_due(cache, now)

    def run(self, cache: Cache, seen: int, clock: Clock) -> Job:
        """One pass, over the batch's changes from the one at `seen`."""
        job = Job(partial(self._pass, seen=seen, clock=clock), "")
        job.execute(cache, 0)
        if job.error:
            event(LOG, "a pass over the queue failed", logging.ERROR, cause=job.error.message)
        return job

    def rolled_back(self) -> None:
        self._dispatcher.retry_all()

    def committed(self, jobs: Sequence[Job], metrics: Metrics) -> None:
        for _, _, old, new in (change for job in jobs for change in job.changes):
            if isinstance(new, WaitingRequest) and new.ready:
                self.has_news.set()
            elif isinstance(new, WaitingRequest) and old is None:
                request = new.request
                fields = {"instance": request.instances[0], "count": len(request.instances)}
                event(LOG, "waiting", request=new.request_id, **fields, project=request.project, user=request.user)
            elif isinstance(new or old, Eviction | Quota):
                self.has_news.set()
                if isinstance(new, Eviction):
                    what = "abandoned" if new.abandoned else "ordered"
                    metrics.evictions.labels(what).inc()
                    event(LOG, f"eviction {what}", claim=new.id, cause=new.cause)

    def _pass(self, cache: Cache, seen: int, clock: Clock) -> None:
        end = clock.monotonic() + PASS_S
        try:
            self._catch_up.check(cache, clock.time(), cautious=False)
        except Busy:
            self._dispatcher.retry_all()
        else:
            self._dispatcher.run(cache, clock.time(), seen, lambda: clock.monotonic() >= end)
