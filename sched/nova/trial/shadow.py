"""Follows a live nova-scheduler, and compares each of its answers with Roost's. It never answers and never claims.

One thread takes the calls, a second looks for Nova's answers, and a third reads the cloud as each call comes. The
caller's thread compares the calls in order, and applies each reading to the mirror only when its call's turn has come.
"""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from oslo_config import cfg

from roost.common import wire
from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput, RoostError
from roost.common.logs import Outage, event
from roost.common.requests import Ids
from roost.sched.insight.warm_up import warm_up
from roost.sched.nova import objects
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.snapshot import HostChanges
from roost.sched.nova.objects import RequestSpec
from roost.sched.nova.trial.comparison import Comparison, compare
from roost.sched.nova.trial.mirror import Mirror
from roost.sched.nova.trial.outcomes import POLL_S, NovaAnswer, OutcomeWatcher, WatchedCall
from roost.sched.nova.trial.placement import PlacementChanges
from roost.sched.nova.trial.tap import STALE_S, Tap, TappedCall

LOG = logging.getLogger(__name__)

MAX_WAITING = 1000
PATIENCE_S = 120.0
"""How long an answer is looked for, unless the calls behind it pile up."""
REST = 2
"""After a read of the cloud, it rests this many times as long, to spare Placement."""
RETRY_S = 1.0


@dataclass(eq=False)
class _Turn:
    watched: WatchedCall
    hosts: HostChanges | None = None
    placement: PlacementChanges | None = None
    is_read: bool = False
    is_late: bool = False
    """The cloud could not be read in time."""


class Shadow:
    """A context manager. Once it is entered, a call that is missed shows in `skipped` or `deaf_s`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.skipped = 0
        """Calls that came faster than they could be compared, or while the cloud could not be read."""
        self.unreadable = 0
        """Calls whose request Roost cannot parse, and so would refuse."""
        self._conf = conf
        self._turns: deque[_Turn] = deque()
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._failure: BaseException | None = None
        self._tap: Tap | None = None
        self._heard_at = self._stopped_at = self._deaf_s = 0.0
        self._cells = Outage(LOG, "a cell")

    def __enter__(self) -> "Shadow":
        with contextlib.ExitStack() as stack:
            with Tap(self._conf) as tap:  # a wrong broker shows before the long first read
                self.has_scheduler = tap.has_scheduler()
            reading, watching = (stack.enter_context(NovaConnections(self._conf)) for _ in range(2))
            self.mirror = Mirror(reading)
            self.mirror.catch_up()
            warm_up(self.mirror.cache, self.mirror.reader.policy, time.time())
            watcher = OutcomeWatcher(watching, self.mirror)
            self._tap = Tap(self._conf).__enter__()
            self._heard_at = self._tap.awake_at
            steps: dict[str, Callable[[], bool]] = {
                "Nova's broker": self._listen,
                "Placement": partial(self._watch, watcher),
                "the cloud": self._read,
            }
            self._threads = [spawn(partial(self._repeat, subject, step)) for subject, step in steps.items()]
            self._connections = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        for thread in self._threads:
            thread.join(RETRY_S)
        if self._tap:
            self._tap.__exit__()
        self._connections.close()

    @property
    def deaf_s(self) -> float:
        """For how long it got no copies, as the broker was away or this process was stopped."""
        silent_s = self._stopped_at - self._heard_at
        return self._deaf_s + (silent_s if self._tap is None or silent_s > STALE_S else 0)

    def stop(self) -> None:
        self._stopped_at = self._stopped_at or time.monotonic()
        self._stopping.set()

    def comparisons(self) -> Iterator[Comparison]:
        """In the order of the calls. After `stop`, those that are left come without waiting for Nova."""
        earlier: deque[WatchedCall] = deque(maxlen=MAX_WAITING)
        while first := self._next_turn():
            if found := self._compare(first, earlier, [each.watched for each in self._waiting()[1:]]):
                yield found
            with self._lock:
                earlier.append(self._turns.popleft().watched)
            while earlier and earlier[0].seen_at < first.watched.call.at:
                earlier.popleft()
        if self._failure:
            raise self._failure

    def _next_turn(self) -> _Turn | None:
        while not self._stopping.is_set():
            first = self._turns[0] if self._turns else None
            if first and first.is_read and first.watched.answer is not NovaAnswer.AWAITED:
                return first
            time.sleep(POLL_S)
        if not self._turns:
            return None
        first = self._turns[0]
        first.is_late |= not first.is_read
        if first.watched.answer is NovaAnswer.AWAITED:
            first.watched.settle(NovaAnswer.UNSEEN, time.monotonic())
        return first

    def _compare(self, turn: _Turn, earlier: deque[WatchedCall], later: list[WatchedCall]) -> Comparison | None:
        if turn.placement:
            self.mirror.apply_placement(turn.placement)
        if turn.hosts:
            self.mirror.apply_hosts(turn.hosts)
            if turn.hosts.failures:
                self._cells.failed(next(iter(turn.hosts.failures.values())))
            else:
                self._cells.ended()
        with contextlib.suppress(RoostError):  # Placement was asked once more, and did not answer
            if not turn.is_late:
                found = compare(self.mirror, turn.watched, earlier, later)
                if not (found.differs and self.mirror.hosts.failures):  # Nova may well reach the cell that this cannot
                    return found
        self._skip()
        return None

    def _skip(self) -> None:
        with self._lock:
            self.skipped += 1

    def _waiting(self) -> list[_Turn]:
        with self._lock:
            return list(self._turns)

    def _repeat(self, subject: str, step: Callable[[], bool]) -> None:
        """`step` returns whether it had anything to do."""
        outage = Outage(LOG, subject)
        while not self._stopping.is_set():
            try:
                if step():
                    outage.ended()
                else:
                    time.sleep(POLL_S / 5)
            except RoostError as error:
                if not self._stopping.is_set():
                    outage.failed(error.message)
                self._stopping.wait(RETRY_S)
            except Exception as error:
                self._failure = None if self._stopping.is_set() else error
                self.stop()

    def _listen(self) -> bool:
        """A tap that has failed is not kept, so the next step makes a new one."""
        if self._tap is None:
            self._tap = Tap(self._conf).__enter__()
            self._deaf_s += self._tap.awake_at - self._heard_at
            self._heard_at = self._tap.awake_at
        try:
            calls = self._tap.calls()
        except RoostError:
            if not self._stopping.is_set():
                self._tap = None
            raise
        self._heard_at = self._tap.awake_at
        for call in () if self._stopping.is_set() else calls:
            self._admit(call)
        return True

    def _admit(self, call: TappedCall) -> None:
        try:
            spec = objects.read(call.arguments.get("spec_obj"), RequestSpec, "the RequestSpec")
            instances = wire.parse(call.arguments.get("instance_uuids") or [spec.instance_uuid], Ids, "instance_uuids")
        except InvalidInput as error:
            self.unreadable += 1
            event(LOG, "Roost would refuse a call", logging.ERROR, request=call.request_id, why=error.message)
            return
        for each in self._waiting():
            each.watched.is_superseded |= each.watched.instances[0] == instances[0]
        if len(self._turns) >= MAX_WAITING:
            self._skip()
            return
        with self._lock:
            self._turns.append(_Turn(WatchedCall(call, spec, instances)))

    def _watch(self, watcher: OutcomeWatcher) -> bool:
        turns = self._waiting()
        awaited = [each.watched for each in turns if each.watched.answer is NovaAnswer.AWAITED]
        return watcher.look(awaited, PATIENCE_S if len(turns) < MAX_WAITING // 2 else STALE_S)

    def _read(self) -> bool:
        """One reading serves all the calls that have come since the last. Nova's part is quick, and goes first."""
        if not (unread := [each for each in self._waiting() if not each.is_read]):
            return False
        start = time.monotonic()
        try:
            unread[0].hosts = self.mirror.hosts.read()
            unread[0].placement = self.mirror.placement.read()
        finally:
            for each in unread:
                each.is_late = unread[0].placement is None or start - each.watched.call.at > STALE_S
                each.is_read = True
        self._stopping.wait(min(REST * (time.monotonic() - start), STALE_S / 2))
        return True
