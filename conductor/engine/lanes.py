"""The threads that drive instances through their workflows.

Each lane (one agent, or one request to the scheduler) has a thread while it has work, so a dead agent holds up only
its own instances, and whatever is queued during one call goes out together in the next. An instance that makes no
progress is retried after a pause that grows with how long it has been stuck. A long pause is stored as `due_at` in
the database, where any conductor's periodic sweep finds the instance, as it finds a dead conductor's work.
"""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from roost.common.daemon.systemd import ThreadMonitor
from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable
from roost.conductor.engine.runner import Runner, Work
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import LEASE_S

LOG = logging.getLogger(__name__)

MAX_IN_PROGRESS = 20_000
MAX_THREADS = 200
MAX_SELECT_THREADS = 32
STEPS_PER_MESSAGE = 250
SWEEP_S = 1.0
MIN_PAUSE_S = 0.02
MAX_PAUSE_S = 5.0

Lane = tuple[str, str]


class Engine:
    """An engine that is not started has no threads of its own: its owner runs the lanes, and calls `sweep`."""

    def __init__(
        self,
        runner: Runner,
        start_lane: Callable[[Callable[[], None]], object] = spawn,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._runner = runner
        self._start_lane = start_lane
        self._monotonic = monotonic
        self._sweep_at = -math.inf
        self._has_swept = False
        self._store = runner.store
        self._changed = threading.Condition()
        self._in_progress: set[str] = set()
        self._pushed_again: set[str] = set()
        """Instances that were pushed again while in progress. The engine's copy may be stale, so they are reread."""
        self._lanes: dict[Lane, list[Work]] = {}
        self._running: set[Lane] = set()
        self._selecting = 0
        self._waiting_selects: deque[Lane] = deque()
        self._waiting_others: deque[Lane] = deque()
        """These two queues hold the lanes that have work and are waiting for a thread, oldest first."""
        self._paused: dict[str, float] = {}
        self._stopping = False
        self._monitor = ThreadMonitor("the sweep for unfinished work")

    @property
    def in_progress(self) -> int:
        return len(self._in_progress)

    def start(self) -> None:
        self._sweeper = spawn(self._keep_sweeping)

    def stop(self) -> None:
        """Wait for the steps in progress. All other work is in the database, to be resumed later."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running)
        self._sweeper.join()
        self._monitor.suspend()

    def push(self, instances: Sequence[Instance]) -> None:
        """Queue the next step of stored instances. All members of a batch must be pushed together."""
        with self._changed:
            self._pushed_again.update(each.id for each in instances if each.id in self._in_progress)
            if len(self._in_progress) < MAX_IN_PROGRESS:
                busy = {each.batch for each in instances if each.batch and each.id in self._in_progress}
                self._queue([each for each in instances if each.id not in self._in_progress and each.batch not in busy])

    def sweep(self) -> None:
        """Queue the instances whose pause is over and, every `SWEEP_S`, take a lease on those that are due."""
        with contextlib.suppress(Unavailable):
            self._resume()
            if (now := self._monotonic()) >= self._sweep_at:
                # Work that is leased at start-up is most likely this conductor's own, from before a restart.
                within_s = 0 if self._has_swept else LEASE_S
                self._sweep_at = now + SWEEP_S
                due = self._store.due(MAX_IN_PROGRESS // 4, within_s)
                self._store.postpone([instance.id for instance in due], LEASE_S)
                self.push(due)
                self._has_swept = True

    def _queue(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            if work := self._plan(instance):
                self._in_progress.add(instance.id)
                if (lane := work.lane) not in self._lanes and lane not in self._running:
                    self._await_thread(lane)
                self._lanes.setdefault(lane, []).append(work)
        while not self._stopping and len(self._running) < MAX_THREADS:
            if self._waiting_selects and self._selecting < MAX_SELECT_THREADS:
                lane = self._waiting_selects.popleft()
                self._selecting += 1
            elif self._waiting_others:
                lane = self._waiting_others.popleft()
            else:
                break
            self._running.add(lane)
            self._start_lane(partial(self._work, lane))

    def _await_thread(self, lane: Lane) -> None:
        (self._waiting_selects if lane[0] == "select" else self._waiting_others).append(lane)

    def _plan(self, instance: Instance) -> Work | None:
        try:
            return self._runner.plan(instance)
        except Exception:
            LOG.exception("a step could not be planned request=%s", instance.request_id)
            return None

    def _work(self, lane: Lane) -> None:
        with self._changed:
            taken = self._lanes.pop(lane)
            if lane[0] != "select" and len(taken) > STEPS_PER_MESSAGE:
                taken, self._lanes[lane] = taken[:STEPS_PER_MESSAGE], taken[STEPS_PER_MESSAGE:]
        stored = {}
        try:
            stored = {old.id: new for old, new in self._runner.run(taken)}
        except Unavailable:
            pass  # the outage has been logged
        except Exception:
            LOG.exception("a step failed request=%s", taken[0].instance.request_id)
        now = self._store.clock()
        with self._changed:
            self._running.discard(lane)
            self._selecting -= lane[0] == "select"
            if lane in self._lanes:
                self._await_thread(lane)
            for instance, _ in taken:
                if instance.id in stored:
                    self._in_progress.discard(instance.id)
                else:
                    pause = min(max((now - instance.changed_at) / 2, MIN_PAUSE_S), MAX_PAUSE_S)
                    self._paused[instance.id] = self._monotonic() + pause
            self._queue(filter(None, stored.values()))
            for key in self._pushed_again.intersection(stored) - self._in_progress:
                self._in_progress.add(key)
                self._paused[key] = -math.inf
            if self._paused or self._stopping:
                self._changed.notify_all()

    def _keep_sweeping(self) -> None:
        while True:
            self._monitor.beat()
            with self._changed:
                pause_s = min([self._sweep_at, *self._paused.values()]) - self._monotonic()
                if not self._stopping and pause_s > 0:
                    self._changed.wait(pause_s)
                if self._stopping:
                    return
            try:
                self.sweep()
            except Exception:
                LOG.exception("the sweep failed")

    def _resume(self) -> None:
        """Reread and queue instances whose pause is over. Leave those with a long pause to the database sweep."""
        now = self._monotonic()
        with self._changed:
            over = [key for key, until in self._paused.items() if until <= now]
            postponed = {key: until - now for key, until in self._paused.items() if until > now + SWEEP_S}
            for key in (*over, *postponed):
                del self._paused[key]
                self._in_progress.discard(key)
                self._pushed_again.discard(key)
        self._store.postpone(list(postponed), min(postponed.values(), default=0))
        self.push(self._store.with_batches(self._store.get(over)))
