"""Plans where a waiting request will start, and works out how much of the free room there must be kept for it.

With time limits, the plan is the room that they free soonest, and others may use it until then. Without, it is the
nodes that are nearest to fitting, and all that the request needs there is kept.
"""

import heapq
import itertools
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.claims import Allocations, Claim, add_usage
from roost.common.requests import GroupPolicy
from roost.sched.decision.rank import Decision
from roost.sched.filters import held_room
from roost.sched.filters.capacity import is_pooled
from roost.sched.fitting.equivalence import names_trees_or_aggregates
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.ledger.records import Hold, WaitingRequest
from roost.sched.queue.clearing import find_room
from roost.sched.queue.leavers import Leavers, Vacancy, amount_on, likeliest_nodes, opens_at, vacancies_on
from roost.sched.queue.placer import Placer, reach_when_cleared

_FEW_NODES = 16


class Plan(NamedTuple):
    nodes: Allocations
    """What the request takes, by node."""
    start_at: float
    """Infinite if it needs the room of claims that have no time limit."""
    pools: Allocations = {}
    contested: tuple[str, ...] = ()
    shortfall: float = math.inf
    """As in a `Hold`, if amounts alone have decided."""


def plan_hold(placer: Placer, key: str, among: Mask, rank: int) -> Hold | None:
    """None if the request would not fit on these nodes even if they were empty."""
    old, decision = placer.cache.holds.get(key), placer.decision()
    usable, held = among & reach_when_cleared(decision), old.nodes if old else {}
    plan = plan_by_amounts(placer, decision, usable, held) or _plan_by_trial(placer, usable, among, held)
    if plan is None:
        return None
    priority = placer.request.terms.precedence
    if plan.start_at == math.inf:
        shortfall = min(plan.shortfall, sys.float_info.max)
        return Hold(key, priority, plan.nodes, plan.pools, None, plan.contested, rank=rank, shortfall=shortfall)
    leavers, kept = _leavers_of(placer), {}
    for node, amounts in plan.nodes.items():
        host = placer.cache.hosts.by_id[node]
        gone = [claim for claim in leavers.on(host) if leavers.leaves_at(claim) <= plan.start_at]
        lacking = {name: n - sum(amount_on(host, claim, name) for claim in gone) for name, n in amounts.items()}
        kept[node] = {name: amount for name, amount in lacking.items() if amount > 0}
    return Hold(key, priority, kept, plan.pools, plan.start_at, plan.contested, rank=rank)


def plan_by_amounts(placer: Placer, decision: Decision, among: Mask, held: Collection[str] = ()) -> Plan | None:
    """The quick way. None if there is no plan, or if more than amounts decides whether the request fits."""
    shape, hosts, count, leavers = placer.shape, placer.cache.hosts, len(placer.indexes), _leavers_of(placer)
    if _needs_trial(placer):
        return None
    nodes = {host.id: host for host in likeliest_nodes(hosts, among, placer.amounts, leavers, count)}
    nodes |= {key: host for key in held if (host := hosts.by_id.get(key)) and among[host.row]}
    on_each = (vacancies_on(host, placer.amounts, leavers.on(host), count) for host in nodes.values())
    soonest = heapq.merge(*(((_cost(v, leavers, held), v.host.row, v.host.id) for v in each) for each in on_each))
    if len(ranked := list(itertools.islice(soonest, count))) < count or not count:
        return None
    start_at, shortfall, _ = ranked[-1][0]
    if start_at < math.inf:  # of the vacancies that are in time, the last to open leave the most room to others
        ranked += itertools.islice(itertools.takewhile(lambda each: each[0][0] <= start_at, soonest), 2 * count + 8)
        ranked.sort(key=lambda each: -each[0][0])
    counts = Counter(node for *_, node in ranked[:count])
    explained = {*shape.totals, held_room.RULE}
    others = [rule.passes for rule in decision.rules if rule.ever and rule.name not in explained]
    if not all(_divides(nodes[key], placer) and all(passes[nodes[key].row] for passes in others) for key in counts):
        return None
    taken = {key: {name: n * amount for name, amount in shape.totals.items()} for key, n in counts.items()}
    return Plan(taken, start_at, shortfall=shortfall)


def plan_of(placer: Placer, claims: Sequence[Claim], start_at: float) -> Plan:
    """The plan that holds room for these claims."""
    cache, nodes, pools = placer.cache, Allocations(), Allocations()
    devices: set[str] = set()
    for claim in claims:
        nodes.setdefault(claim.node, {})
        for key, amounts in claim.allocations.items():
            is_own = cache.providers[key].root == claim.node
            add_usage(nodes if is_own else pools, {claim.node if is_own else key: amounts}, +1)
            devices.update(amounts if is_own and key != claim.node else ())
    contested = held_room.wants_of(placer.request, placer.shape) - placer.shape.totals.keys()
    if not (placer.hard_group and placer.hard_group.policy is GroupPolicy.ANTI_AFFINITY):
        contested = {each for each in contested if not each.startswith("group ")}
    interchangeable = _is_only_amounts(placer) and not placer.shape.groups[0].traits
    return Plan(nodes, start_at, pools, tuple(sorted(contested | (set() if interchangeable else devices))))


def planning_s(placer: Placer) -> float:
    """Roughly how long a plan takes."""
    return len(placer.indexes) * (1e-3 if _needs_trial(placer) else 5e-5)


def with_freed_room(cache: Cache, hold: Hold, gone: Iterable[Claim]) -> Hold:
    """The hold until it is planned again. It counted on these claims to leave, so their room is now to be kept."""
    waiting, nodes = cache.waiting[hold.id], dict(hold.nodes)
    leavers = Leavers(timed=True, preemptible=waiting.request.preempts)
    for claim in gone if hold.start_at is not None else ():
        if claim.node in nodes and claim.node in cache.trees and leavers.leaves_at(claim) <= (hold.start_at or 0):
            host, kept = cache.hosts.by_id[claim.node], nodes[claim.node]
            nodes[claim.node] = {name: kept.get(name, 0) + amount_on(host, claim, name) for name in waiting.amounts}
    return replace(hold, nodes=nodes)


def is_outdated(cache: Cache, hold: Hold, opened: Collection[str], new_claims: Collection[Claim]) -> bool:
    """Whether a new plan could differ, now that these nodes have more room and these claims have come."""
    if any(node in hold.nodes for node in (*opened, *(claim.node for claim in new_claims))):
        return True
    # A node that has taken a claim which ends in time could stand in for one that is held and free.
    in_time = [claim.node for claim in new_claims if hold.start_at and claim.terms.ends_at <= hold.start_at]
    hosts = [host for node in {*opened, *in_time} if (host := cache.hosts.by_id.get(node))]
    return len(hosts) > _FEW_NODES or any(_could_serve(host, cache.waiting[hold.id], hold) for host in hosts)


def _could_serve(host: HostState, waiting: WaitingRequest, hold: Hold) -> bool:
    leavers = Leavers(timed=True, preemptible=waiting.request.preempts)
    amounts = {name: n for name, n in waiting.amounts.items() if not is_pooled(host.cache.hosts, name)}
    if not (vacancy := next(vacancies_on(host, amounts, leavers.on(host), 1), None)):
        return False
    if hold.start_at is None:
        return vacancy.shortfall < hold.shortfall
    return opens_at(vacancy, leavers) <= hold.start_at


def nodes_of(cache: Cache, holds: Iterable[Hold]) -> Mask:
    return cache.hosts.mask_of([node for hold in holds for node in hold.nodes])


def _plan_by_trial(placer: Placer, usable: Mask, clearable: Mask, held: Collection[str]) -> Plan | None:
    timed = _leavers_of(placer)
    for leavers in (timed, timed._replace(others=True)):
        if room := find_room(placer, leavers, usable, clearable, partial(_cost, leavers=leavers, held=held)):
            return plan_of(placer, room.claims, max(map(leavers.leaves_at, room.leavers), default=0))
    return None


def _leavers_of(placer: Placer) -> Leavers:
    return Leavers(timed=True, preemptible=placer.request.preempts)


def _cost(vacancy: Vacancy, leavers: Leavers, held: Collection[str]) -> tuple[float, ...]:
    """Among equals, a node that is held stays held."""
    distance = vacancy.needed if leavers.others else vacancy.shortfall
    return opens_at(vacancy, leavers), distance, vacancy.host.id not in held


def _needs_trial(placer: Placer) -> bool:
    is_pooled_somewhere = placer.amounts != placer.shape.totals
    return is_pooled_somewhere or not _is_only_amounts(placer) or bool(placer.hard_group or placer.request.ports)


def _is_only_amounts(placer: Placer) -> bool:
    shape = placer.shape
    return not (shape.numa or len(shape.groups) > 1 or shape.groups[0].suffix or names_trees_or_aggregates(shape))


def _divides(host: HostState, placer: Placer) -> bool:
    """Whether the node's totals tell how many instances its providers can take."""
    if len(host.tree) == 1:
        return True
    pieces = (n == 1 or sum(name in p.inventories for p in host.tree) == 1 for name, n in placer.amounts.items())
    return not placer.shape.groups[0].traits and all(pieces)
