"""The part of a pass that starts the first in line, or holds room for it (rule 28).

If time limits give no date for its start, it may wait for ever. So the next that wants other room gets a hold too, and
so on.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from roost.common.errors import RoostError
from roost.sched.ledger.records import Hold, WaitingRequest
from roost.sched.ledger.waiting_line import Places
from roost.sched.queue.holds import nodes_of, plan_hold, planning_s
from roost.sched.queue.passes import Pass
from roost.sched.queue.placer import Placer

MAX_HOLDS = 8
CHEAP_BATCH = 10
COSTLY_S = 0.01
"""A plan is costly if it is for more instances than the first, and takes longer than the second."""
REST = 20
"""After a costly plan there is no other for this many times as long, so that large batches cannot fill the loop."""


class FirstInLine:
    def __init__(self, current: Pass) -> None:
        self._pass = current
        self._cache = current.moment.cache
        self._line = self._cache.line

    def serve(self) -> bool:
        """Returns True if a request has started, or time has run out, before the holds were settled."""
        cache, line = self._cache, self._line
        line.cannot_hold[[line.place_of[key] for key in cache.holds]] = False  # another scheduler may have planned it
        places = (line.in_line & ~line.over_quota & ~line.cannot_hold).nonzero()[0]
        settled: dict[str, Hold] = {}
        while len(places) and len(settled) < (MAX_HOLDS if self._pass.is_thorough else 1):
            place = self._first_of(places)
            waiting = line.at(place)
            hold, behind = cache.holds.get(waiting.id), {each.id for each in self._pass.queue_holds()} - settled.keys()
            is_promoted = hold is None or hold.rank > len(settled)
            if (is_promoted or line.may_fit[place] or line.untried[place]) and self._pass.try_to_start(
                place, behind, None
            ):
                return True
            is_sound = (
                hold is not None and hold.id not in self._pass.backlog.stale and not _overlaps(hold, settled.values())
            )
            if hold is None or not is_sound or hold.rank != len(settled):
                hold = self._plan(waiting, behind, list(settled.values()))
            if hold is None:
                places = self._without_hopeless(places, place)
                if self._pass.is_over():
                    return True
                continue
            settled[hold.id] = hold
            if hold.start_at is not None or not self._pass.is_thorough:
                break
            same_nodes = line.constraints.take(places) == waiting.constraints
            places = places.compress(~(same_nodes & line.at_least(waiting.amounts, places)))
        return self._settle_others(settled)

    def _without_hopeless(self, places: Places, place: int) -> Places:
        """Leave out a request that has got no hold, and those that would get none for the same reason."""
        line, waiting = self._line, self._line.at(place)
        if waiting.id in self._pass.backlog.put_off:
            holders = [line.place_of[key] for key in self._cache.holds]
            return places.compress(
                (line.count.take(places) <= CHEAP_BATCH) | np.isin(places, holders) & (places != place)
            )
        no_smaller = line.count.take(places) >= line.count[place]
        line.cannot_hold[places] |= no_smaller & (line.kind.take(places) == waiting.kind)
        return places.compress(~line.cannot_hold.take(places))

    def _first_of(self, places: Places) -> int:
        """Shares move with every claim. Between thorough passes the first stays first, unless another is untried."""
        line, first = self._line, next((hold for hold in self._pass.queue_holds() if not hold.rank), None)
        if first and not self._pass.is_thorough and not (line.untried & ~line.over_quota).any():
            place = line.place_of[first.id]
            if not (line.over_quota[place] or line.cannot_hold[place]):
                return place
        return self._pass.ranking.first(places, self._pass.moment.now)

    def _settle_others(self, settled: dict[str, Hold]) -> bool:
        """Remove the holds that are out of turn. Returns True if the request of one that stays has started."""
        cache, line = self._cache, self._line
        others = sorted(
            (each for each in self._pass.queue_holds() if each.id not in settled), key=lambda hold: hold.rank
        )
        may_stay = (
            not self._pass.is_thorough and all(hold.start_at is None for hold in settled.values()) and bool(settled)
        )
        staying = [each for each in others if may_stay and each.rank and not _overlaps(each, settled.values())]
        if len(staying) < len(others):
            for hold in (each for each in others if each not in staying):
                cache.remove(hold)
            self._pass.take_in_changes()
        self._pass.backlog.stale.intersection_update(hold.id for hold in staying)
        for index, hold in enumerate(staying):
            place = line.place_of[hold.id]
            is_due = (line.may_fit[place] or line.untried[place]) and not line.over_quota[place]
            if is_due and self._pass.try_to_start(place, {each.id for each in staying[index:]}, None):
                return True
        return False

    def _plan(self, waiting: WaitingRequest, behind: Collection[str], earlier: Sequence[Hold]) -> Hold | None:
        """The hold that the request now has, if any. A costly plan is put off until the loop has had its rest."""
        cache, backlog, now = self._cache, self._pass.backlog, self._pass.moment.now
        old = cache.holds.get(waiting.id)
        try:
            placer = Placer(self._pass.moment, waiting.request, waiting.request_id, behind)
            is_costly = (cost_s := planning_s(placer)) > COSTLY_S and len(placer.indexes) > CHEAP_BATCH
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
            self._pass.take_in_changes()
            self._line.may_fit[self._line.place_of[waiting.id]] = False  # what it has let go of is no news to it
        self._pass.backlog.stale.discard(waiting.id)
        return hold


def _overlaps(hold: Hold, others: Iterable[Hold]) -> bool:
    return any(not hold.nodes.keys().isdisjoint(each.nodes) for each in others)
