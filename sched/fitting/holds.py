"""Which holds bind a request, and what they keep on each provider (rules 28 and 29).

The `HeldRoom` filter adds up a node and its pools. A disk lies on one of them, so fitting must not choose the one on
which the room is held, however much the others have free.
"""

import math
from collections.abc import Callable

from roost.common.claims import Allocations, Terms, add_usage
from roost.sched.fitting.usable import kept_by
from roost.sched.ledger.hosts import Hosts, HostState
from roost.sched.ledger.projects import largest_amounts
from roost.sched.ledger.records import Hold, Provider
from roost.sched.request import Ask

Free = Callable[[Provider, str], int]


def binding_holds(hosts: Hosts, ask: Ask) -> list[Hold]:
    request = ask.request
    holds = [hold for hold in hosts.cache.holds.values() if hold.id not in ask.ahead_of]
    if request.move and (request.move.same_shape or request.move.fenced or not _grows(ask)):
        return [hold for hold in holds if hold.evicting_since is not None]
    return [hold for hold in holds if binds(hold, request.terms, ask.now)]


def binds(hold: Hold, terms: Terms, now: float) -> bool:
    """A request may use held room if it has a higher priority, or if its time limit ends before the room is needed."""
    if hold.evicting_since is not None:
        return True
    ends_at = (terms.since or now) + (terms.time_limit or math.inf)
    return terms.precedence <= hold.priority and (hold.start_at is None or ends_at > hold.start_at)


def held_on(host: HostState, ask: Ask) -> Allocations:
    """What is held against the request of the classes that pools offer: on this node, and in each of its pools."""
    cache, held = host.cache, Allocations()
    if not (cache.holds and cache.pools and host.pools):
        return held
    pools, classes = {pool.id for pool in host.pools}, cache.hosts.pool_reach().classes & ask.shape.totals.keys()
    for hold in binding_holds(cache.hosts, ask):
        places = {host.id: hold.nodes.get(host.id, {})} | {key: hold.pools[key] for key in hold.pools.keys() & pools}
        add_usage(held, {key: {name: each.get(name, 0) for name in classes} for key, each in places.items()}, +1)
    return held


def beside_holds(host: HostState, ask: Ask, free: Free) -> Free:
    """`free`, less what is held. The instance may always have again what it has already."""
    if not (held := held_on(host, ask)):
        return free
    own = kept_by(ask)

    def spare(provider: Provider, name: str) -> int:
        amount, is_pool = free(provider, name), provider.root != host.id
        if not (kept := held.get(provider.id if is_pool else host.id, {}).get(name)):
            return amount
        left = (amount if is_pool else host.free(name)) - kept
        return min(amount, max(left, own.get(provider.id, {}).get(name, 0)))

    return spare


def _grows(ask: Ask) -> bool:
    has = largest_amounts(ask.held)
    return any(amount > has.get(name, 0) for name, amount in ask.shape.totals.items())
