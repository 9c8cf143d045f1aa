"""The threads that drive instances through their workflows.

Each lane (one project's orders to one agent, or one request to the scheduler) has a thread while it has work, and
whatever is queued during one call goes out together in the next. An instance that makes no progress is retried after a
pause that grows with how long it has been stuck. A long pause is stored as `due_at` in the database, where any
conductor's periodic sweep finds the instance, as it finds a dead conductor's work.

Agents that have just died can hold all the threads for agents until their calls time out. Lanes then get one of the
express threads, which ping before they wait for anything longer. The newest lane goes first, since the oldest are the
likeliest to be for dead agents too.
"""

import contextlib
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from roost.common.daemon.systemd import ThreadMonitor
from roost.common.daemon.threads import spawn
from roost.common.errors import Unavailable
from roost.common.messaging.workers import Workers
from roost.conductor.engine.runner import Lane, Runner, Work
from roost.conductor.engine.shares import InProgress, Pool
from roost.conductor.state.instance import Instance
from roost.conductor.state.instance_rows import LEASE_S

LOG = logging.getLogger(__name__)

# Together they stay well below the number of senders that the bus has.
SELECT_THREADS = 32
AGENT_THREADS = 96
EXPRESS_THREADS = 48
SURVEY_THREADS = 16
OTHER_THREADS = 16
SELECTS_PER_PROJECT = 8
"""A request for many instances counts as several: one for each `INSTANCES_PER_SELECT`."""
INSTANCES_PER_SELECT = 125
STALL_S = 0.1
"""How long a project must go without a thread for agents before its lanes get express ones."""
FRESH_S = 0.25
"""A third of the express threads are kept for lanes that have waited less than this."""
INSTANCES_PER_SWEEP = 2000
BYTES_PER_SWEEP = 32 * 1024 * 1024
PROJECTS_PER_SWEEP = 50
STEPS_PER_MESSAGE = 250
SWEEP_S = 1.0
MIN_PAUSE_S = 0.02
MAX_PAUSE_S = 5.0


class Engine:
    """An engine that is not started has no threads of its own: its owner runs the lanes, and calls `sweep`."""

    def __init__(
        self,
        runner: Runner,
        start_lane: Callable[[Callable[[], None]], object] | None = None,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._runner = runner
        self._start_lane = start_lane or Workers("lane").run
        self._to_start: list[Lane] = []
        self._monotonic = monotonic
        self._sweep_at = -math.inf
        self._has_swept = False
        self._store = runner.store
        self._changed = threading.Condition()
        self._in_progress = InProgress()
        self._pushed_again: set[str] = set()
        """Instances that were pushed again while in progress. The engine's copy may be stale, so they are reread."""
        self._lanes: dict[Lane, list[Work]] = {}
        self._running: set[Lane] = set()
        self._agents = Pool(AGENT_THREADS, AGENT_THREADS * 3 // 4)
        others = Pool(OTHER_THREADS, OTHER_THREADS // 2)
        self._pools = {
            "select": Pool(SELECT_THREADS, SELECTS_PER_PROJECT),
            "send": self._agents,
            "inspect": self._agents,
            "survey": Pool(SURVEY_THREADS, SURVEY_THREADS // 2),
            **dict.fromkeys(("find", "silent", "store"), others),
        }
        self._express: set[Lane] = set()
        self._paused: dict[str, float] = {}
        self._stopping = False
        self._watching_for_stall = False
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
        with self._changing():
            self._pushed_again.update(each.id for each in instances if each.id in self._in_progress)
            has_room = {project: any(self._in_progress.room(project)) for project in {e.project for e in instances}}
            busy = {each.batch for each in instances if each.batch and each.id in self._in_progress}
            new = (each for each in instances if each.id not in self._in_progress and each.batch not in busy)
            self._queue([each for each in new if has_room[each.project]])

    def sweep(self) -> None:
        """Queue the instances whose pause is over and, every `SWEEP_S`, take a lease on those that are due."""
        with self._changing():
            self._start_lanes()
        with contextlib.suppress(Unavailable):
            self._resume()
            if (now := self._monotonic()) >= self._sweep_at:
                self._sweep_at = now + SWEEP_S
                # Work that is leased at start-up is most likely this conductor's own, from before a restart.
                self._take_due(0 if self._has_swept else LEASE_S)
                self._has_swept = True

    def _take_due(self, within_s: float) -> None:
        """Each project that has room gets an equal part of the sweep."""
        due = self._store.due_projects(within_s)
        with self._changed:
            rooms = [(project, *room) for project in due if any(room := self._in_progress.room(project))]
        rooms = rooms[:PROJECTS_PER_SWEEP]
        for project, count, size in rooms:
            count, size = min(count, INSTANCES_PER_SWEEP // len(rooms)), min(size, BYTES_PER_SWEEP // len(rooms))
            instances = self._store.due(project, count, size, within_s)
            self._store.postpone([instance.id for instance in instances], LEASE_S)
            self.push(instances)

    def _queue(self, instances: Iterable[Instance]) -> None:
        for instance in instances:
            if work := self._plan(instance):
                self._in_progress.add(instance)
                if (lane := work.lane) not in self._lanes and lane not in self._running:
                    self._pools[lane.kind].add(lane, self._monotonic())
                self._lanes.setdefault(lane, []).append(work)
        self._start_lanes()
        if self._agents.waiting and not self._watching_for_stall:
            self._changed.notify_all()

    def _start_lanes(self) -> None:
        now = self._monotonic()
        for pool in () if self._stopping else self._pools.values():
            while lane := pool.start_next(self._cost, now):
                self._start(lane)
        while not self._stopping and (lane := self._next_express(now)):
            self._express.add(lane)
            self._start(lane)

    def _cost(self, lane: Lane) -> int:
        return math.ceil(len(self._lanes[lane]) / INSTANCES_PER_SELECT) if lane.kind == "select" else 1

    def _next_express(self, now: float) -> Lane | None:
        if not self._agents.waiting or len(self._express) >= EXPRESS_THREADS:
            return None
        stalled = self._agents.stalled(now - STALL_S)
        if len(self._express) >= EXPRESS_THREADS * 2 // 3:
            stalled = [project for project in stalled if self._agents.waiting[project][-1][1] > now - FRESH_S]
        held = Counter(lane.project for lane in self._express)
        return self._agents.take(min(stalled, key=held.__getitem__), newest=True) if stalled else None

    def _start(self, lane: Lane) -> None:
        self._running.add(lane)
        self._to_start.append(lane)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock, and start threads only after it: under eventlet, a start waits for all other threads."""
        with self._changed:
            yield
            lanes, self._to_start = self._to_start, []
        for lane in lanes:
            self._start_lane(partial(self._work, lane))

    def _plan(self, instance: Instance) -> Work | None:
        try:
            return self._runner.plan(instance)
        except Exception:
            LOG.exception("a step could not be planned request=%s", instance.request_id)
            return None

    def _work(self, lane: Lane) -> None:
        with self._changed:
            taken = self._lanes.pop(lane)
            if lane.kind != "select" and len(taken) > STEPS_PER_MESSAGE:
                taken, self._lanes[lane] = taken[:STEPS_PER_MESSAGE], taken[STEPS_PER_MESSAGE:]
            express = lane in self._express
        stored = {}
        try:
            stored = {old.id: new for old, new in self._runner.run(taken, express)}
        except Unavailable:
            pass  # the outage has been logged
        except Exception:
            LOG.exception("a step failed request=%s", taken[0].instance.request_id)
        now = self._store.clock()
        with self._changing():
            self._running.discard(lane)
            if express:
                self._express.discard(lane)
            else:
                self._pools[lane.kind].finish(lane)
            if lane in self._lanes:
                self._pools[lane.kind].add(lane, self._monotonic())
            for instance in (work.instance for work in taken):
                if instance.id in stored:
                    self._in_progress.discard(instance.id)
                else:
                    pause = min(max((now - instance.changed_at) / 2, MIN_PAUSE_S), MAX_PAUSE_S)
                    self._paused[instance.id] = self._monotonic() + pause
            self._queue(filter(None, stored.values()))
            for instance in (work.instance for work in taken if work.instance.id in self._pushed_again):
                if instance.id not in self._in_progress:
                    self._in_progress.add(instance)
                    self._paused[instance.id] = -math.inf
            if self._paused or self._stopping:
                self._changed.notify_all()

    def _keep_sweeping(self) -> None:
        while True:
            self._monitor.beat()
            with self._changed:
                pause_s = min([self._sweep_at, *self._paused.values()]) - self._monotonic()
                self._watching_for_stall = bool(self._agents.waiting)
                if self._watching_for_stall:
                    pause_s = min(pause_s, STALL_S / 2)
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
