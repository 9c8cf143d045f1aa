"""One pass over the queue: what has changed, which requests are worth trying, and trying them.

Planning a hold costs about two decisions. So a pass that follows a release plans only the first, and leaves the others
as they are. A **thorough** pass, which follows an arrival or else comes within a second, plans them all.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from roost.common.errors import OverQuota, RoostError
from roost.sched.claims import quotas
from roost.sched.fitting.holds import binds
from roost.sched.ledger.hosts import Mask
from roost.sched.ledger.records import Hold, WaitingRequest
from roost.sched.ledger.waiting_line import Places
from roost.sched.queue import preemption
from roost.sched.queue.holds import is_outdated, nodes_of, with_freed_room
from roost.sched.queue.openings import Openings
from roost.sched.queue.order import Ranking, record_shares
from roost.sched.queue.placer import Moment, Placer, fixed_reach
from roost.sched.queue.screens import Reaches, fit_on, has_room


@dataclass
class Backlog:
    """What one pass leaves to the next."""

    stale: set[str] = field(default_factory=set)
    """The holds to plan again."""
    wants_thorough_pass: bool = False
    rest: tuple[float, float] = (0, 0)
    """From when until when no costly plan is made."""
    put_off: set[str] = field(default_factory=set)
    """The requests whose plans wait for that."""


class Pass:
    def __init__(
        self, moment: Moment, ranking: Ranking, backlog: Backlog, is_over: Callable[[], bool], *, thorough: bool
    ) -> None:
        self.moment = moment
        self._cache = cache = moment.cache
        self._line = cache.line
        self.ranking = ranking
        self._seen = len(cache.changes)
        self.backlog = backlog
        self.is_over = is_over
        self.is_thorough = thorough
        self._has_started = False
        self.serving = moment.serving
        self.opened: set[str] = set()
        """The nodes that have gained room."""
        self._reaches = Reaches.of(cache)

    def take_in_changes(self, found: Openings | None = None) -> None:
        cache, line, moment = self._cache, self._line, self.moment
        found = found or Openings(moment, cache.changes[self._seen :])
        if projects := sorted(cache.projects.changed):
            record_shares(cache, projects, moment.policy.queue, moment.now)
            self.ranking.update(projects, moment.now)
            for account in itertools.product(projects, (False, True)) if cache.quotas or line.near_quota else ():
                quotas.mark_over_quota(cache, account)
            cache.projects.changed.clear()
        for hold in self.queue_holds() if found.gone_claims else ():
            cache.put(with_freed_room(cache, hold, found.gone_claims))
        self._seen = len(cache.changes)
        if found.everything:
            line.untried[:] = True
        if found.everything or found.more_to_hold:
            line.cannot_hold[:] = False
        if found.nodes:
            self.opened |= found.nodes
            line.may_fit |= fit_on(moment, self.rows_of(found.nodes), self._reaches)
        for hold in self.queue_holds():
            if hold.id not in self.backlog.stale and (
                hold.rank or found.everything or is_outdated(cache, hold, found.nodes, found.new_claims)
            ):
                self.backlog.stale.add(hold.id)

    def backfill(self) -> bool:
        """Returns True if a request has started, or time has run out."""
        line, holds = self._line, self.queue_holds()
        is_narrower = self._has_started or any(not self.opened.isdisjoint(hold.nodes) for hold in holds)
        if is_narrower and line.may_fit.any():
            line.may_fit &= fit_on(self.moment, self.rows_of(self.opened), self._reaches, holds)
        wanted = line.in_line & ~line.over_quota & (line.untried | line.may_fit)
        wanted[[line.place_of[hold.id] for hold in holds]] = False
        places = wanted.nonzero()[0]
        while len(places):
            if self.try_to_start(self.ranking.first_to_backfill(places, self.moment.now), (), places) or self.is_over():
                return True
            places = places.compress(line.untried.take(places) | line.may_fit.take(places))
        return False

    def try_to_start(self, place: int, ahead_of: Collection[str], others: Places | None) -> bool:
        """Start a request, or begin its preemption. If it fails, those of `others` that must fail too are not tried."""
        cache, line, moment = self._cache, self._line, self.moment
        waiting = line.at(place)
        request, count = waiting.request, len(waiting.request.instances)
        evicts = bool(cache.preemptible) and request.preempts
        holds = [h for h in cache.holds.values() if h.id not in ahead_of and binds(h, request.terms, moment.now)]
        holds = [hold for hold in holds if not evicts or hold.evicting_since is None]
        among = self.serving & self._reaches.masks[line.reach[place]]
        unreserved = count - sum(claim in cache.claims for claim in request.claims)
        is_screened_out = not has_room(moment, waiting.amounts, unreserved, holds, among, evicts=evicts)
        if not is_screened_out and self._start_or_preempt(waiting, ahead_of):
            return True
        line.untried[place] = line.may_fit[place] = False
        if others is not None:
            if is_screened_out:
                alike = line.at_least(waiting.amounts, others)
                alike &= line.reach.take(others) == line.reach[place] if line.reach[place] else True
            else:
                alike = line.kind.take(others) == waiting.kind
            failing = others.compress(alike & self._no_better_off(place, others))
            line.untried[failing] = line.may_fit[failing] = False
        return False

    def _no_better_off(self, place: int, others: Places) -> Mask:
        line = self._line
        found: Mask = line.count.take(others) >= line.count[place]
        found &= line.preempts.take(others) <= line.preempts[place]
        if holds := self.queue_holds():
            priority = min((hold.priority for hold in holds if hold.priority >= line.priority[place]), default=math.inf)
            found &= line.priority.take(others) <= priority
            spans = (hold.start_at - self.moment.now for hold in holds if hold.start_at is not None)
            if outlasted := [span for span in spans if line.time_limit[place] > span]:
                found &= line.time_limit.take(others) > max(outlasted)
        return found

    def _start_or_preempt(self, waiting: WaitingRequest, ahead_of: Collection[str]) -> bool:
        cache, hold = self._cache, self._cache.holds.get(waiting.id)
        if self.start(waiting, ahead_of):
            return True
        # The node that weighs most for a group's first member may be one where the rest cannot follow.
        if hold and waiting.request.group and self.start(waiting, ahead_of, nodes_of(cache, [hold])):
            return True
        with contextlib.suppress(RoostError):  # as from a plug-in, which must not stop the queue for others
            placer = Placer(self.moment, waiting.request, waiting.request_id, ahead_of)
            if preemption.preempt(placer, waiting):
                return True
            if not (self._line.reach[self._line.place_of[waiting.id]] or waiting.request.hints):
                self._reaches.note(waiting.kind, fixed_reach(placer.decision()))
        return False

    def start(self, waiting: WaitingRequest, ahead_of: Collection[str], among: Mask | None = None) -> bool:
        """A request that meets an error leaves the queue too, so that its conductor gets that error."""
        cache, mark = self._cache, len(self._cache.changes)
        try:
            if not Placer(self.moment, waiting.request, waiting.request_id, ahead_of).reserve_all(among):
                return False
        except RoostError as error:
            cache.roll_back(mark)
            if isinstance(error, OverQuota):
                return False
        self._has_started = True
        preemption.release(cache, waiting.id)
        cache.put(replace(waiting, preempting=False, ready=True))
        return True

    def queue_holds(self) -> list[Hold]:
        return [hold for hold in self._cache.holds.values() if hold.evicting_since is None]

    def rows_of(self, nodes: Collection[str]) -> Places:
        by_id = self._cache.hosts.by_id
        rows = np.array([by_id[node].row for node in nodes if node in by_id], np.intp)
        return rows.compress(self.serving.take(rows))
