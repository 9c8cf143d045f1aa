"""Acts on the scheduler's queue: wakes the instances whose wait is over, and carries out evictions and time limits."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from roost.common.chunks import chunks
from roost.common.clients import PAGE, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.sharing.queue import EvictionOrder, QueueNews
from roost.conductor.state.instance import Instance, Notice
from roost.conductor.state.store import InstanceStore, Swap
from roost.conductor.workflows import end
from roost.conductor.workflows.attempts import out_of_line

COMPARE_S = 60.0
"""How often all waiting instances are compared with the queue. They differ after a late message, or a restore."""
ENDS_PER_LOOK = 1000
UNCOLLECTED_S = 0.25
"""How soon to look again while requests are ready. The news may come before an instance is stored as waiting."""


class QueueFollower:
    """Has no threads. Any number may run at once."""

    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        compare_s: float = COMPARE_S,
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._push = push
        self._compare_s = compare_s
        self._compared_at = -math.inf
        self._warned: Collection[str] = ()
        self.news: QueueNews | None = QueueNews()
        """The last that a scheduler gave. None while none answers."""

    def look(self, within_s: float = 0) -> float:
        """Returns the seconds until it has more to do, or `within_s` if that is sooner."""
        try:
            news = self.news = self._scheduler.get_queue_news(Context())
        except Unavailable:
            self.news = None
            raise
        self._wake(self._still_wanted(news.ready))
        if len(self._still_wanted(news.preempting)) < len(news.preempting):
            return 0  # some of the evictions have just been called off
        pause_s = self._end_instances(news.evictions, within_s)
        if abs(self._store.clock() - self._compared_at) >= self._compare_s:
            self._compare()
            self._compared_at = self._store.clock()
        return min(pause_s, UNCOLLECTED_S) if news.ready else pause_s

    def _still_wanted(self, claims: Mapping[str, str]) -> list[Instance]:
        """The outlines of the instances that are trying to get these claims. Any other claim is withdrawn."""
        wanted = {
            each.attempt.claim: each
            for each in self._store.outlines(sorted(set(claims.values())))
            if each.attempt and not each.attempt.selection
        }
        for some in chunks(sorted(claims.keys() - wanted.keys())):
            self._scheduler.withdraw_claims(Context(), some)
        return [wanted[key] for key in claims if key in wanted]

    def _wake(self, outlines: Sequence[Instance]) -> None:
        """A batch is woken as one, or its first members could be reserved without the rest."""
        waiting = self._store.with_batches(list(self._store.filled([each for each in outlines if each.in_line])))
        self._store_all([(each, out_of_line(each)) for each in waiting if each.in_line])

    def _end_instances(self, evictions: Sequence[EvictionOrder], within_s: float) -> float:
        now, orders = self._store.clock(), {(each.instance, each.claim): each for each in evictions}
        victims = {instance for instance, _ in orders}
        ending = self._store.ending(now + within_s, ENDS_PER_LOOK)
        outlines = {each.id: each for each in (*ending, *self._store.outlines(sorted({*victims, *self._warned})))}

        def next_version(instance: Instance) -> Instance:
            # A claim that a move has left behind goes by itself, unless it waits for the home.
            kept = (drop.selection for drop in instance.drops if drop.awaits_home)
            claims = sorted(each.claim for each in (instance.attempt, *instance.in_use, *kept) if each)
            order = next(filter(None, (orders.get((instance.id, key)) for key in claims)), None)
            return end.with_clock(instance, now, Notice(now + order.notice_s, order.cause) if order else None)

        changing = self._store.filled([each for each in outlines.values() if next_version(each) != each])
        outlines |= {new.id: new for new in self._store_all([(each, next_version(each)) for each in changing])}
        self._warned = victims
        is_cut_short = len(ending) == ENDS_PER_LOOK and (ending[-1].ends_at or 0) <= now
        times = (each.ends_at - now for each in outlines.values() if each.ends_at)
        return 0 if is_cut_short else max(0, min([within_s, *times]))

    def _compare(self) -> None:
        in_line, in_queue, marker = self._store.in_line(), dict[str, str](), ""
        while len(page := self._scheduler.get_waiting_claims(Context(), marker)) == PAGE:
            in_queue, marker = in_queue | page, max(page)
        in_queue |= page
        known = {each.attempt.claim: each for each in in_line if each.attempt}
        self._wake([each for claim, each in known.items() if claim not in in_queue])
        self._still_wanted({claim: key for claim, key in in_queue.items() if claim not in known})

    def _store_all(self, swaps: Sequence[Swap]) -> list[Instance]:
        stored = [new for _, new in self._store.swap(swaps) if new]
        self._push(self._store.with_batches(stored))
        return stored
