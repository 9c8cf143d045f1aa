"""The first part of a pass: the requests that wait for their victims to go (rule 29)."""

from collections.abc import Collection

from msgspec.structs import replace

from roost.common.errors import RoostError
from roost.sched.claims import quotas
from roost.sched.filters.capacity import free_with_pools
from roost.sched.ledger.records import Hold
from roost.sched.queue import preemption
from roost.sched.queue.holds import nodes_of
from roost.sched.queue.passes import Pass
from roost.sched.queue.placer import Placer
from roost.sched.queue.screens import kept_on


class Preemptors:
    def __init__(self, current: Pass) -> None:
        self._pass = current
        self._cache = current.moment.cache
        self._line = self._cache.line

    def follow(self) -> bool:
        """Start those whose victims have gone, or that now fit elsewhere. Returns False if its time ran out."""
        cache, line = self._cache, self._line
        if not (holds := sorted((cache.holds[key] for key in line.preempting), key=lambda h: h.evicting_since or 0)):
            return True
        evictions = [each for each in cache.evictions.values() if not each.abandoned]
        awaited = {each.node for each in evictions} | {each.for_request for each in evictions}
        over_quota = quotas.preempting_past_limits(cache, [cache.waiting[hold.id] for hold in holds])
        behind, has_time, spare = set(cache.holds), True, self._spare_room()
        for hold in holds:
            waiting, place = cache.waiting[hold.id], line.place_of[hold.id]
            is_cleared, is_untried = awaited.isdisjoint((hold.id, *hold.nodes)), bool(line.untried[place])
            may_fit = all(amount <= spare.get(name, 0) for name, amount in waiting.amounts.items())
            line.untried[place] = False
            if (is_cleared and self._pass.start(waiting, behind, nodes_of(cache, [hold]))) or (
                (is_cleared or is_untried or may_fit) and self._pass.start(waiting, {hold.id})
            ):
                spare = self._spare_room()
            elif is_cleared or hold.id in over_quota or self._is_lost(hold, behind, prove=is_untried):
                preemption.release(cache, hold.id, abandon=self._is_overdue(hold))
                cache.put(replace(waiting, preempting=False, ready=not waiting.request.queue))
            behind.discard(hold.id)
            if (is_cleared or is_untried) and not (has_time := not self._pass.is_over()):
                break
        self._pass.take_in_changes()
        return has_time

    def _spare_room(self) -> dict[str, float]:
        """The most of each class that a node which has gained room has beyond what is kept for preemptors."""
        cache, rows = self._cache, self._pass.rows_of(self._pass.opened)
        kept = kept_on(cache, rows, [hold for hold in cache.holds.values() if hold.evicting_since is not None])
        free = {name: free_with_pools(cache.hosts, name).take(rows) for name in self._line.amounts}
        return {name: (each - kept.get(name, 0)).max(initial=0) for name, each in free.items()}

    def _is_overdue(self, hold: Hold) -> bool:
        return preemption.is_overdue(hold, self._pass.moment.policy.queue.notice_s, self._pass.moment.now)

    def _is_lost(self, hold: Hold, behind: Collection[str], *, prove: bool) -> bool:
        by_id = self._cache.hosts.by_id
        if self._is_overdue(hold) or not all(
            node in by_id and self._pass.serving[by_id[node].row] for node in hold.nodes
        ):
            return True
        try:
            request = self._cache.waiting[hold.id].request
            return prove and not preemption.is_still_proved(Placer(self._pass.moment, request, ahead_of=behind), hold)
        except RoostError:
            return True
