"""One pass over the queue: preemptors first, then the first in line, then backfill (rule 28).

The first in line gets a hold. If time limits give no date for its start, it may wait for ever, so the next that
wants other room gets a hold too, and so on. Any other request starts wherever the holds let it.

Planning a hold costs about two decisions. So a pass that follows a release plans only the first, and leaves the others
as they are. A **thorough** pass, which follows an arrival or else comes within a second, plans them all.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from roost.common.errors import OverQuota, RoostError
from roost.sched.claims import quotas
from roost.sched.filters.held_room import binds
from roost.sched.ledger.hosts import Mask
from roost.sched.ledger.records import Hold, WaitingRequest
from roost.sched.ledger.waiting_line import Places
from roost.sched.queue import preemption
from roost.sched.queue.holds import is_outdated, nodes_of, plan_hold, planning_s, with_freed_room
from roost.sched.queue.openings import Openings
from roost.sched.queue.order import Ranking, record_shares
from roost.sched.queue.placer import Moment, Placer, fixed_reach
from roost.sched.queue.screens import Reaches, fit_on, has_room

MAX_HOLDS = 8
COSTLY_S = 0.01
REST = 20
"""After a costly plan there is no other for this many times as long, so that large batches cannot fill the loop."""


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
    def __init__(self, moment: Moment, ranking: Ranking, backlog: Backlog, is_over: Callable[[], bool]) -> None:
        self._moment = moment
        self._cache = cache = moment.cache
        self._line = cache.line
        self._order = ranking
        self._seen = len(cache.changes)
        self._backlog = backlog
        self._stale = backlog.stale
        self._is_over = is_over
        self._is_thorough = self._has_started = False
        self._serving = moment.serving
        self._opened: set[str] = set()
        self._reaches = Reaches.of(cache)

    def run(self, found: Openings, *, thorough: bool) -> bool:
        """Returns False if its time ran out."""
        self._is_thorough, self._backlog.wants_thorough_pass = thorough, True
        if thorough:
            self._stale.update(self._backlog.put_off)
            self._backlog.put_off.clear()
        self._take_in_changes(found)
        self._follow_preemptors()
        while self._line and (self._serve_first() or self._backfill()):
            self._take_in_changes()
            if self._is_over():
                self._line.untried |= self._line.may_fit
                return False
        self._line.may_fit[:] = self._line.untried[:] = False
        self._backlog.wants_thorough_pass = not thorough or bool(self._backlog.put_off)
        return True

    def _take_in_changes(self, found: Openings | None = None) -> None:
        cache, line, moment = self._cache, self._line, self._moment
        found = found or Openings(moment, cache.changes[self._seen :])
        if projects := sorted(cache.projects.changed):
            record_shares(cache, projects, moment.policy.queue, moment.now)
            self._order.update(projects, moment.now)
            for account in itertools.product(projects, (False, True)) if cache.quotas or line.near_quota else ():
                quotas.mark_over_quota(cache, account)
            cache.projects.changed.clear()
        for hold in self._queue_holds() if found.gone_claims else ():
            cache.put(with_freed_room(cache, hold, found.gone_claims))
        self._seen = len(cache.changes)
        if found.everything:
            line.untried[:] = True
        if found.everything or found.more_to_hold:
            line.cannot_hold[:] = False
        if found.nodes:
            self._opened |= found.nodes
            line.may_fit |= fit_on(moment, self._rows_of(found.nodes), self._reaches)
        for hold in self._queue_holds():
            if hold.id not in self._stale and (
                hold.rank or found.everything or is_outdated(cache, hold, found.nodes, found.new_claims)
            ):
                self._stale.add(hold.id)

    def _follow_preemptors(self) -> None:
        cache, line, moment = self._cache, self._line, self._moment
        holds = sorted((cache.holds[key] for key in line.preempting), key=lambda hold: hold.evicting_since or 0)
        evictions = [each for each in cache.evictions.values() if not each.abandoned] if holds else []
        awaited = {each.node for each in evictions} | {each.for_request for each in evictions}
        over_quota = quotas.preempting_past_limits(cache, [cache.waiting[hold.id] for hold in holds])
        behind = set(cache.holds)
        for hold in holds:
            waiting, place = cache.waiting[hold.id], line.place_of[hold.id]
            is_cleared, is_untried = awaited.isdisjoint((hold.id, *hold.nodes)), bool(line.untried[place])
            has_started = is_cleared and self._start(waiting, behind, nodes_of(cache, [hold]))
            if not (
                has_started or ((is_cleared or line.may_fit[place] or is_untried) and self._start(waiting, {hold.id}))
            ):
                is_overdue = preemption.is_overdue(hold, moment.policy.queue.notice_s, moment.now)
                is_broken = hold.id in over_quota or len(self._rows_of(hold.nodes)) < len(hold.nodes)
                if is_cleared or is_overdue or is_broken or (is_untried and not self._is_proved(waiting, hold, behind)):
                    preemption.release(cache, hold.id, abandon=is_overdue)
                    cache.put(replace(waiting, preempting=False, ready=not waiting.request.queue))
            behind.discard(hold.id)
        if holds:
            self._take_in_changes()

    def _is_proved(self, waiting: WaitingRequest, hold: Hold, behind: Collection[str]) -> bool:
        try:
            return preemption.is_still_proved(Placer(self._moment, waiting.request, ahead_of=behind), hold)
        except RoostError:
            return False

    def _serve_first(self) -> bool:
        """Returns True if a request has started, or time has run out, before the holds were settled."""
        cache, line = self._cache, self._line
        line.cannot_hold[[line.place_of[key] for key in cache.holds]] = False  # another scheduler may have planned it
        places = (line.in_line & ~line.over_quota & ~line.cannot_hold).nonzero()[0]
        settled: dict[str, Hold] = {}
        while len(places) and len(settled) < (MAX_HOLDS if self._is_thorough else 1):
            place = self._first_of(places)
            waiting = line.at(place)
            hold, behind = cache.holds.get(waiting.id), {each.id for each in self._queue_holds()} - settled.keys()
            is_promoted = hold is None or hold.rank > len(settled)
            if (is_promoted or line.may_fit[place] or line.untried[place]) and self._try(place, behind, None):
                return True
            is_sound = hold is not None and hold.id not in self._stale and not _overlaps(hold, settled.values())
            if hold is None or not is_sound or hold.rank != len(settled):
                hold = self._plan(waiting, behind, list(settled.values()))
            if hold is None:
                if waiting.id not in self._backlog.put_off:
                    no_smaller = line.count.take(places) >= line.count[place]
                    line.cannot_hold[places] |= no_smaller & (line.kind.take(places) == waiting.kind)
                places = places.compress(~line.cannot_hold.take(places) & (places != place))
                if self._is_over():
                    return True
                continue
            settled[hold.id] = hold
            if hold.start_at is not None or not self._is_thorough:
                break
            same_nodes = line.constraints.take(places) == waiting.constraints
            places = places.compress(~(same_nodes & line.at_least(waiting.amounts, places)))
        return self._settle_others(settled)

    def _first_of(self, places: Places) -> int:
        """Shares move with every claim. Between thorough passes the first stays first, unless another is untried."""
        line, first = self._line, next((hold for hold in self._queue_holds() if not hold.rank), None)
        if first and not self._is_thorough and not (line.untried & ~line.over_quota).any():
            place = line.place_of[first.id]
            if not (line.over_quota[place] or line.cannot_hold[place]):
                return place
        return self._order.first(places, self._moment.now)

    def _settle_others(self, settled: dict[str, Hold]) -> bool:
        """Remove the holds that are out of turn. Returns True if the request of one that stays has started."""
        cache, line = self._cache, self._line
        others = sorted((each for each in self._queue_holds() if each.id not in settled), key=lambda hold: hold.rank)
        may_stay = not self._is_thorough and all(hold.start_at is None for hold in settled.values()) and bool(settled)
        staying = [each for each in others if may_stay and each.rank and not _overlaps(each, settled.values())]
        if len(staying) < len(others):
            for hold in (each for each in others if each not in staying):
                cache.remove(hold)
            self._take_in_changes()
        self._stale.intersection_update(hold.id for hold in staying)
        for index, hold in enumerate(staying):
            place = line.place_of[hold.id]
            is_due = (line.may_fit[place] or line.untried[place]) and not line.over_quota[place]
            if is_due and self._try(place, {each.id for each in staying[index:]}, None):
                return True
        return False

    def _plan(self, waiting: WaitingRequest, behind: Collection[str], earlier: Sequence[Hold]) -> Hold | None:
        """The hold that the request now has, if any. A costly plan is put off until the loop has had its rest."""
        cache, backlog, now = self._cache, self._backlog, self._moment.now
        old = cache.holds.get(waiting.id)
        try:
            placer = Placer(self._moment, waiting.request, waiting.request_id, behind)
            is_costly = (cost_s := planning_s(placer)) > COSTLY_S
            if is_costly and backlog.rest[0] <= now < backlog.rest[1]:
                backlog.put_off.add(waiting.id)
                hold = replace(old, rank=len(earlier)) if old and not _overlaps(old, earlier) else None
            else:
                backlog.rest = (now, now + REST * cost_s) if is_costly else backlog.rest
                backlog.put_off.discard(waiting.id)
                hold = plan_hold(placer, waiting.id, ~nodes_of(cache, earlier), len(earlier))
        except RoostError:
            return None
        if hold and hold != old:
            cache.put(hold)
            self._take_in_changes()
            self._line.may_fit[self._line.place_of[waiting.id]] = False  # what it has let go of is no news to it
        self._stale.discard(waiting.id)
        return hold

    def _backfill(self) -> bool:
        """Returns True if a request has started, or time has run out."""
        line, holds = self._line, self._queue_holds()
        is_narrower = self._has_started or any(not self._opened.isdisjoint(hold.nodes) for hold in holds)
        if is_narrower and line.may_fit.any():
            line.may_fit &= fit_on(self._moment, self._rows_of(self._opened), self._reaches, holds)
        wanted = line.in_line & ~line.over_quota & (line.untried | line.may_fit)
        wanted[[line.place_of[hold.id] for hold in holds]] = False
        places = wanted.nonzero()[0]
        while len(places):
            if self._try(self._order.first_to_backfill(places, self._moment.now), (), places) or self._is_over():
                return True
            places = places.compress(line.untried.take(places) | line.may_fit.take(places))
        return False

    def _try(self, place: int, ahead_of: Collection[str], others: Places | None) -> bool:
        """Start a request, or begin its preemption. If it fails, those of `others` that must fail too are not tried."""
        cache, line, moment = self._cache, self._line, self._moment
        waiting = line.at(place)
        request, count, evicts = (
            waiting.request,
            len(waiting.request.instances),
            bool(cache.preemptible) and waiting.request.preempts,
        )
        holds = [h for h in cache.holds.values() if h.id not in ahead_of and binds(h, request.terms, moment.now)]
        holds = [hold for hold in holds if not evicts or hold.evicting_since is None]
        among = self._serving & self._reaches.masks[line.reach[place]]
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
        found: Mask = (line.count.take(others) >= line.count[place]) & (
            line.preempts.take(others) <= line.preempts[place]
        )
        if holds := self._queue_holds():
            priority = min((hold.priority for hold in holds if hold.priority >= line.priority[place]), default=math.inf)
            found &= line.priority.take(others) <= priority
            spans = (hold.start_at - self._moment.now for hold in holds if hold.start_at is not None)
            if outlasted := [span for span in spans if line.time_limit[place] > span]:
                found &= line.time_limit.take(others) > max(outlasted)
        return found

    def _start_or_preempt(self, waiting: WaitingRequest, ahead_of: Collection[str]) -> bool:
        cache, hold = self._cache, self._cache.holds.get(waiting.id)
        if self._start(waiting, ahead_of):
            return True
        # The node that weighs most for a group's first member may be one where the rest cannot follow.
        if hold and waiting.request.group and self._start(waiting, ahead_of, nodes_of(cache, [hold])):
            return True
        with contextlib.suppress(RoostError):  # as from a plug-in, which must not stop the queue for others
            placer = Placer(self._moment, waiting.request, waiting.request_id, ahead_of)
            if preemption.preempt(placer, waiting):
                return True
            if not (self._line.reach[self._line.place_of[waiting.id]] or waiting.request.hints):
                self._reaches.note(waiting.kind, fixed_reach(placer.decision()))
        return False

    def _start(self, waiting: WaitingRequest, ahead_of: Collection[str], among: Mask | None = None) -> bool:
        """A request that meets an error leaves the queue too, so that its conductor gets that error."""
        cache, mark = self._cache, len(self._cache.changes)
        try:
            if not Placer(self._moment, waiting.request, waiting.request_id, ahead_of).reserve_all(among):
                return False
        except RoostError as error:
            cache.roll_back(mark)
            if isinstance(error, OverQuota):
                return False
        self._has_started = True
        preemption.release(cache, waiting.id)
        cache.put(replace(waiting, preempting=False, ready=True))
        return True

    def _queue_holds(self) -> list[Hold]:
        return [hold for hold in self._cache.holds.values() if hold.evicting_since is None]

    def _rows_of(self, nodes: Collection[str]) -> Places:
        by_id = self._cache.hosts.by_id
        rows = np.array([by_id[node].row for node in nodes if node in by_id], np.intp)
        return rows.compress(self._serving.take(rows))


def _overlaps(hold: Hold, others: Iterable[Hold]) -> bool:
    return any(not hold.nodes.keys().isdisjoint(each.nodes) for each in others)
