"""Decides when an agent looks, registers and reports. It has no thread and no clock of its own.

A change is reported at once. Besides, every node is reported once in each round, and a round's messages are
spread over the report interval, so that a large fleet is a trickle to the scheduler and not a flood. A turn does
a bounded amount of work, so that a long registration keeps neither a round nor a stop waiting.

While the driver fails nothing is reported: the nodes fall silent, get no new work, and keep their claims.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

from roost.agent.agent import NODES_PER_MESSAGE, Agent
from roost.common.errors import Unavailable
from roost.common.resources import NodeSpec

RETRY_S = 1.0
NODES_PER_TURN = 5000


class Reporter:
    def __init__(self, agent: Agent, clock: Callable[[], float], rng: random.Random) -> None:
        self._agent = agent
        self._clock = clock
        self._rng = rng
        self._look_at = self._report_at = -math.inf
        self._backoff_s = RETRY_S
        self._sighted = False
        """The last look succeeded."""
        self._unregistered: list[NodeSpec] | None = None
        """What the last look found, or None once that has been dealt with."""
        self._round: deque[Sequence[str]] = deque()
        self._step_s = 0.0
        self._failed = False

    @property
    def caught_up(self) -> bool:
        """Every node that can be served is, and the scheduler has been sent its description."""
        return self._sighted and self._unregistered is None and not self._agent.unreported

    @property
    def pause_s(self) -> float:
        """How long the next turn can wait."""
        now = self._clock()
        if not self._sighted:
            due = math.inf
        elif self._failed:
            due = now + min(RETRY_S, self._agent.interval_s)
        else:
            due = self._report_at if self.caught_up else now
        return max(0, min(due, self._look_at) - now)

    def hurry(self) -> None:
        """Look now, and report every node, which tells the scheduler of a new interval."""
        self._look_at = self._report_at = -math.inf
        self._round.clear()
        self._agent.unreported.update(dict.fromkeys(self._agent.tracker.nodes))

    def turn(self, poll_interval_s: float) -> None:
        """Do what is due. A step that fails keeps no other from its turn."""
        if self._clock() >= self._look_at:
            self._look(poll_interval_s)
        self._failed = False
        steps = (self._agent.release_unlisted, self._register, self._agent.fetch_drop_orders, self._report)
        for step in steps if self._sighted else ():
            try:
                step()
            except Unavailable:
                self._failed = True

    def _look(self, poll_interval_s: float) -> None:
        self._sighted = False
        try:
            self._unregistered = self._agent.look()
        except Unavailable:
            self._look_at = self._clock() + min(self._backoff_s, poll_interval_s)
            self._backoff_s = min(2 * self._backoff_s, poll_interval_s)
        else:
            # A report vouches for its node, so it needs a look since the last report.
            self._look_at = self._clock() + min(poll_interval_s, self._agent.interval_s)
            self._sighted, self._backoff_s = True, RETRY_S

    def _register(self) -> None:
        if self._unregistered is None:
            return
        waiting = [spec for spec in self._unregistered if spec.id not in self._agent.tracker.nodes]
        count = len(waiting) if self._agent.driver.shares_nodes else NODES_PER_TURN
        self._agent.register(waiting[:count])
        self._unregistered = waiting[count:] or None

    def _report(self) -> None:
        with self._agent.lock:
            changed = list(islice(self._agent.unreported, NODES_PER_TURN))
        self._agent.report(changed)
        now = self._clock()
        if self._report_at == -math.inf:
            self._report_at = now + self._begin_round()
        # Late messages are made up for, but never more than one round's.
        self._report_at = max(self._report_at, now - self._step_s * max(0, len(self._round) - 1))
        for _ in range(NODES_PER_TURN // NODES_PER_MESSAGE):
            if now < self._report_at:
                break
            if self._round:
                self._agent.report(self._round[0])
                self._round.popleft()
            self._report_at += self._step_s if self._round else self._begin_round()

    def _begin_round(self) -> float:
        """Returns the time between its messages."""
        self._round.extend(self._agent.messages(list(self._agent.tracker.nodes)))
        self._step_s = self._agent.interval_s * self._rng.uniform(0.9, 1.0) / max(1, len(self._round))
        return self._step_s
