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
from roost.sched.queue.first_in_line import FirstInLine
from roost.sched.queue.holds import is_outdated
from roost.sched.queue.openings import Openings
from roost.sched.queue.order import Ranking, outdated_shares, record_shares
from roost.sched.queue.passes import Backlog, Pass
from roost.sched.queue.placer import Moment, for_waiting_requests
from roost.sched.queue.preemptors import Preemptors
from roost.sched.queue.screens import Reaches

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
        self._ranking: Ranking | None = None
        self._backlog = Backlog()
        self._is_owed = False
        """A thorough pass is due."""
        self.unfinished = False
        """The last pass ran out of time."""

    def retry_all(self) -> None:
        """Call it if the changes of a pass were rolled back."""
        self._retried_with, self.unfinished = None, False

    def is_due(self, cache: Cache, now: float) -> bool:
        """Whether to call `run` though the ledger has not changed. Ask about once a second. It changes no record."""
        line, shares = cache.line, outdated_shares(cache, cache.projects.changed)
        self._backlog.stale.update(broken := self._broken_holds(cache, now))
        if line and not self._is_owed:
            is_behind = self._backlog.wants_thorough_pass or (line.untried & ~line.over_quota).any()
            self._is_owed = bool(is_behind or shares or broken or self._must_retry(now))
        return bool((line and self._is_owed) or shares or self._ended_evictions(cache, now))

    def run(self, cache: Cache, now: float, seen: int = 0, is_over: Callable[[], bool] = lambda: False) -> None:
        """Act on `cache.changes`, from the one at `seen`."""
        policy, was_unfinished, self.unfinished = self._policy(), self.unfinished, False
        for key in self._ended_evictions(cache, now):
            cache.remove(cache.evictions[key])
        if not cache.line:
            if cache.projects.changed and abs(now - self._shared_at) >= SHARES_S:
                record_shares(cache, sorted(cache.projects.changed), policy.queue, now)
                cache.projects.changed.clear()
                self._shared_at = now
            return
        if self._must_retry(now):
            self._retry(cache, policy, now)
        moment = Moment(cache, self._deciding_policy, now, self._rng)
        found = Openings(moment, cache.changes[seen:])
        thorough, self._is_owed = self._is_owed or found.arrivals or found.everything, False
        if found.is_empty and not (thorough or was_unfinished or self._disturbs_a_hold(cache, found)):
            return
        if not (self._ranking and self._ranking.is_current(cache, policy.queue, now)):
            self._ranking = Ranking(cache, policy.queue, now)
        self.unfinished = not self._make(Pass(moment, self._ranking, self._backlog, is_over, thorough=thorough), found)

    def _make(self, current: Pass, found: Openings) -> bool:
        """Preemptors go first, then the first in line, then backfill. Returns False if its time ran out."""
        line, backlog, first = current.moment.cache.line, self._backlog, FirstInLine(current)
        backlog.wants_thorough_pass = True
        if current.is_thorough:
            backlog.stale.update(backlog.put_off)
            backlog.put_off.clear()
        current.take_in_changes(found)
        has_time = Preemptors(current).follow()
        while has_time and line and (first.serve() or current.backfill()):
            current.take_in_changes()
            has_time = not current.is_over()
        if not has_time:
            line.untried |= line.may_fit & line.in_line
            return False
        line.may_fit[:] = line.untried[:] = False
        backlog.wants_thorough_pass = not current.is_thorough or bool(backlog.put_off)
        return True

    def _retry(self, cache: Cache, policy: Policy, now: float) -> None:
        self._retried_at, self._retried_with, self._is_owed = now, policy, True
        self._deciding_policy = for_waiting_requests(policy)
        cache.line.untried[:], cache.line.cannot_hold[:] = True, False
        Reaches.of(cache).forget()
        cache.projects.changed.update(cache.line.instances_of)
        self._backlog.stale.update(cache.holds)

    def _disturbs_a_hold(self, cache: Cache, found: Openings) -> bool:
        holds = (hold for hold in cache.holds.values() if hold.evicting_since is None and not hold.rank)
        return bool(found.new_claims) and any(is_outdated(cache, hold, (), found.new_claims) for hold in holds)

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
