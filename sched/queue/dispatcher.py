"""Runs the queue inside the loop's transactions, so that room which comes free goes to waiting requests in that commit.

Whichever scheduler commits a change makes the pass that follows from it. Some things leave no change to go by: a
scheduler that dies in the middle of a pass, a node's metrics, a plug-in's own state. So now and then every request
is tried again.
"""

import math
import random
from collections.abc import Callable

from roost.sched.decision.policy import Policy
from roost.sched.ledger.cache import Cache
from roost.sched.queue import preemption
from roost.sched.queue.order import Ranking, outdated_shares, record_shares
from roost.sched.queue.passes import Pass
from roost.sched.queue.placer import Moment

RETRY_S = 30.0
SHARES_S = 1.0
"""While nothing waits, shares are recorded at most this often."""


class Dispatcher:
    def __init__(self, policy: Callable[[], Policy], rng: random.Random, retry_s: float = RETRY_S) -> None:
        self._policy = policy
        self._rng = rng
        self._retry_s = retry_s
        self._retried_at = self._shared_at = -math.inf
        self._retried_with: Policy | None = None
        self._order: Ranking | None = None
        self._stale: set[str] = set()
        self.unfinished = False
        """The last pass ran out of time."""

    def retry_all(self) -> None:
        """Call it if the changes of a pass were rolled back."""
        self._retried_with, self.unfinished = None, False

    def is_due(self, cache: Cache, now: float) -> bool:
        """Whether `run` has something to do though nothing has changed in the ledger. It changes no record."""
        line = cache.line
        if line and (self._must_retry(now) or (line.untried & ~line.over_quota).any()):
            return True
        shares = outdated_shares(cache, cache.projects.changed)
        return bool(shares or self._broken_holds(cache, now) or self._ended_evictions(cache, now))

    def run(self, cache: Cache, now: float, seen: int = 0, is_over: Callable[[], bool] = lambda: False) -> None:
        """Act on `cache.changes`, from the one at `seen`."""
        policy, self.unfinished = self._policy(), False
        for key in self._ended_evictions(cache, now):
            cache.remove(cache.evictions[key])
        if not cache.line:
            if cache.projects.changed and abs(now - self._shared_at) >= SHARES_S:
                record_shares(cache, sorted(cache.projects.changed), policy.queue, now)
                cache.projects.changed.clear()
                self._shared_at = now
            return
        if self._must_retry(now):
            self._retried_at, self._retried_with = now, policy
            cache.line.untried[:], cache.line.cannot_hold[:] = True, False
            cache.projects.changed.update(cache.line.instances_of)
            self._stale.update(cache.holds)
        self._stale.update(self._broken_holds(cache, now))
        if not (self._order and self._order.is_current(cache, policy.queue, now)):
            self._order = Ranking(cache, policy.queue, now)
        self.unfinished = not Pass(
            Moment.of(cache, policy, now, self._rng), self._order, seen, self._stale, is_over
        ).run()

    def _must_retry(self, now: float) -> bool:
        return self._retried_with is not self._policy() or abs(now - self._retried_at) >= self._retry_s

    def _broken_holds(self, cache: Cache, now: float) -> list[str]:
        """Those on a node that is out of service, and those whose victims have not gone in time."""
        if not cache.holds:
            return []
        policy, by_id = self._policy(), cache.hosts.by_id
        until = policy.in_service.serves_until(cache.hosts)
        return [
            hold.id
            for hold in cache.holds.values()
            if preemption.is_overdue(hold, policy.queue.notice_s, now)
            or any(node not in by_id or until[by_id[node].row] <= now for node in hold.nodes)
        ]

    def _ended_evictions(self, cache: Cache, now: float) -> list[str]:
        return [
            key
            for key, each in cache.evictions.items()
            if key not in cache.claims or (each.abandoned and now > each.at + preemption.SPARED_S)
        ]
