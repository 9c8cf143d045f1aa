"""The queue as users and conductors see it. Call these in a read, since estimating a start makes trial claims."""

import contextlib
import itertools
import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict

from roost.common.claims import Allocations, Claim, Terms
from roost.common.errors import OverQuota, RoostError
from roost.common.names import derive_id
from roost.common.sharing.queue import EvictionOrder, HeldFor, HoldView, QueueEntry, QueueNews, QueuePlace, WaitsFor
from roost.sched.claims import quotas
from roost.sched.claims.lifecycle import ClaimEvent, admit
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.projects import Account
from roost.sched.ledger.records import ClaimRecord, WaitingRequest
from roost.sched.queue.holds import plan_by_amounts
from roost.sched.queue.order import Ranking
from roost.sched.queue.placer import Moment, Placer, reach_when_cleared

ESTIMATED = 10
"""How many requests at the front of the queue can get an expected start."""
NEWS = 2000
"""An answer's lists of claims end with the request that brings them to this many."""


class QueueView:
    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        self._cache = cache = moment.cache
        line = cache.line
        ranked = Ranking(cache, moment.policy.queue, moment.now).sorted(line.in_line.nonzero()[0], moment.now)
        preempting = sorted(line.preempting, key=lambda key: cache.holds[key].evicting_since or 0)
        self.places = np.concatenate([np.array([line.place_of[key] for key in preempting], np.intp), ranked])
        """The rows of the waiting line, in order."""
        self._positions = np.zeros(len(line.in_line), np.intp)
        self._positions[self.places] = np.arange(1, len(self.places) + 1)
        self._starts: dict[str, float] | None = None
        self._ahead: dict[Account, quotas.Ahead] = {}

    def place_of(self, waiting: WaitingRequest) -> QueuePlace:
        cache, hold = self._cache, self._cache.holds.get(waiting.id)
        place = cache.line.place_of[waiting.id]
        position, now = int(self._positions[place]), self._moment.now
        if hold and hold.evicting_since is not None:
            victims = sum(each.for_request == waiting.id for each in cache.evictions.values())
            start = max(now, hold.evicting_since + self._moment.policy.queue.notice_s)
            return QueuePlace(position, WaitsFor.PREEMPTION, f"preemptible instances yet to go: {victims}", start)
        if refusal := self._quota_refusal(waiting):
            advice = "" if quotas.can_wait_out(refusal) else "; only a higher quota can start it"
            return QueuePlace(position, WaitsFor.QUOTA, refusal.message.removeprefix("over quota: ") + advice, None)
        if hold:
            count = len(hold.nodes)
            detail = f"room is held for it on {count} node{'s' * (count != 1)}"
            return QueuePlace(
                position, WaitsFor.ROOM, detail, None if hold.start_at is None else max(now, hold.start_at)
            )
        if cache.line.cannot_hold[place]:
            return QueuePlace(
                position, WaitsFor.ROOM, "the nodes that it needs are out of service, removed or held", None
            )
        start_at = self._estimates().get(waiting.id) if position <= ESTIMATED else None
        return QueuePlace(position, WaitsFor.ROOM, "others are ahead of it", start_at)

    def entries(self, project: str | None, marker: int, limit: int) -> list[QueueEntry]:
        line, places = self._cache.line, self.places[marker:]
        if project is not None:
            places = places.compress(line.project.take(places) == line.project_numbers.get(project, -1))
        return [self._entry(line.at(place)) for place in places[:limit]]

    def _entry(self, waiting: WaitingRequest) -> QueueEntry:
        request, hold = waiting.request, self._cache.holds.get(waiting.id)
        return QueueEntry(
            **asdict(self.place_of(waiting)),
            id=waiting.id,
            instance=request.instances[0],
            project=request.project,
            user=request.user,
            priority=request.terms.priority,
            count=len(request.instances),
            resources=waiting.amounts,
            time_limit=request.terms.time_limit,
            preemptible=request.terms.preemptible,
            since=waiting.since,
            held_nodes=len(hold.nodes) if hold else 0,
        )

    def _quota_refusal(self, waiting: WaitingRequest) -> OverQuota | None:
        cache, request, account = self._cache, waiting.request, quotas.account_of(waiting.request)
        if cache.quotas and account not in self._ahead:
            self._ahead[account] = quotas.Ahead.of(cache, account)
        try:
            quotas.check_request(cache, request, waiting.amounts, request.instances, self._ahead.get(account))
        except OverQuota as refusal:
            return refusal
        return None

    def _estimates(self) -> dict[str, float]:
        """As if the requests started strictly in turn, and ran to their time limits."""
        if self._starts is None:
            cache, self._starts, start_at = self._cache, {}, self._moment.now
            front = [cache.line.at(place) for place in self.places[:ESTIMATED]] if cache.timed else []
            with cache.trial(), contextlib.suppress(RoostError):
                for waiting in [each for each in front if not each.preempting and not self._quota_refusal(each)]:
                    placer = Placer(self._moment, waiting.request, ahead_of=cache.holds)
                    decision = placer.decision()
                    plan = plan_by_amounts(placer, decision, reach_when_cleared(decision))
                    if plan is None or plan.start_at == math.inf:
                        break
                    start_at = self._starts[waiting.id] = max(start_at, plan.start_at)
                    terms = Terms(time_limit=waiting.request.terms.time_limit, since=start_at)
                    for node, amounts in plan.nodes.items():
                        key = derive_id(waiting.id, node)
                        claim = Claim(key, key, node, {node: amounts}, terms=terms)
                        admit(cache, ClaimEvent.REPORT_CLAIMED, [ClaimRecord(claim)])
        return self._starts


def holds_of(cache: Cache, now: float) -> list[HoldView]:
    def by_name(held: Allocations) -> Allocations:
        return {cache.providers[key].name: amounts for key, amounts in held.items() if key in cache.providers}

    views = []
    for hold in sorted((each for each in cache.holds.values() if each.id in cache.waiting), key=lambda each: each.rank):
        request, room = cache.waiting[hold.id].request, (by_name(hold.nodes), by_name(hold.pools))
        held_for = HeldFor.QUEUE if hold.evicting_since is None else HeldFor.PREEMPTION
        views.append(HoldView(hold.id, held_for, *room, hold.start_at, request.project, request.instances[0]))
    for plan in (each for each in cache.plan_holds.values() if each.until > now):
        amounts = plan.room.amounts
        nodes = {key: {name: count * n for name, n in amounts.items()} for key, count in plan.room.nodes.items()}
        views.append(HoldView(plan.id, HeldFor.PLAN, by_name(nodes), until=plan.until))
    return views


def news_of(cache: Cache, notice_s: float) -> QueueNews:
    def claims_of(requests: Sequence[WaitingRequest]) -> dict[str, str]:
        counts = itertools.accumulate((len(each.request.claims) for each in requests), initial=0)
        some = (each.request for each, before in zip(requests, counts, strict=False) if before < NEWS)
        return {claim: key for request in some for claim, key in zip(request.claims, request.instances, strict=True)}

    ordered = (each for each in cache.evictions.values() if not each.abandoned and each.id in cache.claims)
    records = ((each, cache.claims[each.id]) for each in ordered)
    evictions = (
        EvictionOrder(record.reported_id or record.id, record.claim.instance, notice_s, each.cause)
        for each, record in records
    )
    line = cache.line
    return QueueNews(
        claims_of(list(line.ready.values())),
        claims_of(list(line.preempting.values())),
        tuple(evictions),
        tuple(cache.quotas),
    )
