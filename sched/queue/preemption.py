"""Chooses victims for a request that lacks room, and records their eviction (rule 29).

A victim's claim counts until its guest is gone, so the preemptor cannot be reserved yet. It gets a hold that binds
every other request, in the commit that orders the evictions, and waits in the ledger like a queued request.
"""

import math

from msgspec.structs import replace

from roost.common.errors import quoted
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.fitting.holds import binding_holds
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Eviction, Hold, WaitingRequest
from roost.sched.queue.clearing import Room, find_room
from roost.sched.queue.holds import nodes_of, plan_of
from roost.sched.queue.leavers import VICTIMS, Vacancy
from roost.sched.queue.placer import Placer
from roost.sched.queue.screens import has_room

PATIENCE_S = 600.0
"""How long after the notice a preemptor waits for its victims to go. Then it looks for others."""
SPARED_S = 3600.0
"""How long a claim whose eviction was abandoned is not chosen again."""


def find_victims(placer: Placer) -> Room | None:
    """It changes nothing. Room that is held against the request is not cleared for it."""
    cache, moment = placer.cache, placer.moment
    if not (cache.preemptible and placer.request.preempts) or placer.request.terms.preemptible:
        return None
    if not has_room(moment, placer.shape.totals, len(placer.indexes), [], moment.serving, evicts=True):
        return None
    binding = [hold for hold in binding_holds(cache.hosts, placer.ask()) if hold.evicting_since is None]

    def cost(vacancy: Vacancy) -> tuple[float, ...]:
        victims = [claim for claim in vacancy.leavers[: vacancy.needed] if claim.id not in cache.evictions]
        highest = max((claim.terms.priority for claim in victims), default=-math.inf)
        return vacancy.shortfall, highest, len(victims), -min((claim.terms.since for claim in victims), default=0)

    return find_room(placer, VICTIMS, moment.serving, ~nodes_of(cache, binding), cost)


def preempt(placer: Placer, waiting: WaitingRequest) -> bool:
    if not (room := find_victims(placer)):
        return False
    cache, now, request = placer.cache, placer.moment.now, waiting.request
    plan = plan_of(placer, room.claims, now)
    latest = max((hold.evicting_since or 0 for hold in cache.holds.values()), default=0)
    since = max(now, math.nextafter(latest, math.inf))
    cache.put(replace(waiting, preempting=True))
    cache.line.untried[cache.line.place_of[waiting.id]] = False
    cache.put(
        Hold(
            waiting.id,
            request.terms.precedence,
            plan.nodes,
            plan.pools,
            None,
            plan.contested,
            since,
            tuple(room.claims),
        )
    )
    cause = f"its room is needed by the project {quoted(request.project)}, for request {waiting.request_id}"
    for claim in room.leavers:
        cache.put(Eviction(claim.id, claim.node, waiting.id, cause, now))
    return True


def is_still_proved(placer: Placer, hold: Hold) -> bool:
    """Whether the request would fit on its nodes once the victims were gone. The fleet or a quota may have changed."""
    cache = placer.cache
    with cache.trial():
        for each in cache.evictions.values():
            if (
                not each.abandoned
                and each.id in cache.claims
                and (each.node in hold.nodes or each.for_request == hold.id)
            ):
                advance(cache, ClaimEvent.REPORT_GONE, cache.claims[each.id])
        return placer.reserve_all(nodes_of(cache, [hold]))


def release(cache: Cache, key: str, *, abandon: bool = False) -> None:
    """Take away a request's hold, and call off the evictions that were ordered for it."""
    if hold := cache.holds.get(key):
        cache.remove(hold)
        for eviction in [each for each in cache.evictions.values() if each.for_request == key and not each.abandoned]:
            if abandon:
                cache.put(replace(eviction, abandoned=True))
            else:
                cache.remove(eviction)


def is_overdue(hold: Hold, notice_s: float, now: float) -> bool:
    return hold.evicting_since is not None and now > hold.evicting_since + notice_s + PATIENCE_S
