"""Hard server-group policies. They cannot be turned off, and a reservation counts like any other claim.

A policy applies to places. A place is a node or, if the group has a failure domain (an aggregate metadata key such as
`rack`), all nodes with one value of that key.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from roost.common.claims import Claim, ClaimState, Power
from roost.common.requests import Group, GroupPolicy
from roost.sched.filters.base import Filter, Rule, always
from roost.sched.filters.capacity import free_with_pools
from roost.sched.filters.member_counts import MemberCounts, member_counts_of, other_members_near
from roost.sched.filters.metadata import values_of, with_key, with_value
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Hosts, HostState, Mask
from roost.sched.request import Ask

AFFINITY_RULE = "affinity"
ANTI_AFFINITY_RULE = "anti-affinity"


class ServerGroups(Filter):
    always_at = 50

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        group = ask.request.group
        if group is None or group.policy not in (GroupPolicy.AFFINITY, GroupPolicy.ANTI_AFFINITY):
            return ()
        rules = []
        if key := group.domain:
            rules.append(Rule(f"has a {key}", with_key(hosts, key), lambda host: f"is in no aggregate with a {key}"))
        rules.extend(
            _together(hosts, ask, group) if group.policy is GroupPolicy.AFFINITY else _apart(hosts, ask, group)
        )
        return rules


def members_on(host: HostState, group: Group) -> int:
    return len({record.claim.instance for record in host.claims if record.claim.group == group.id})


def _apart(hosts: Hosts, ask: Ask, group: Group) -> Iterator[Rule]:
    counts = other_members_near(hosts, ask, group)
    passes = counts < group.max_server_per_host
    if own := _own_nodes(ask, group):
        passes |= hosts.mask_of(own)  # staying adds no member, even where the group is already past its limit

    def why(host: HostState) -> str:
        where = f"is in a {group.domain} that " if group.domain else ""
        return f"{where}already has {counts[host.row]:.0f} of the anti-affinity group {group.name or group.id}"

    room = None if group.domain else lambda: group.max_server_per_host - counts
    again = None if group.domain else lambda host: members_on(host, group) < group.max_server_per_host
    yield Rule(ANTI_AFFINITY_RULE, passes, why, always, room=room, still_passes=again)


def _together(hosts: Hosts, ask: Ask, group: Group) -> Iterator[Rule]:
    tally, leaving = _staying(hosts, ask, group)
    nodes = tally.claims_on.keys()
    if not nodes:
        if not group.domain and (leaving or len(ask.request.instances) > 1):
            yield _room_for_all(hosts, ask, leaving)
        # The first member may go anywhere. This rule only tells `roost capacity` that later members may not.
        yield Rule(AFFINITY_RULE, np.ones(hosts.size, np.bool_), lambda host: "", always)
        return
    if key := group.domain:
        first = hosts.by_id.get(next(iter(nodes)))
        places = values_of(first, key) if first else ()
        passes = with_value(hosts, key, (place for place in places if tally.nodes_in[place] == len(nodes)))
    else:
        passes = hosts.mask_of(nodes if len(nodes) == 1 else ())
    if not (ask.request.move and ask.request.move.companions):
        # Staying beside a member splits the group no further.
        passes |= hosts.mask_of([node for node in _own_nodes(ask, group) if node in nodes])

    def why(host: HostState) -> str:
        names = heapq.nsmallest(3, (hosts.by_id[node].name if node in hosts.by_id else node for node in nodes))
        where = ", ".join(names) + (" and others" if len(nodes) > 3 else "")
        return f"is apart from the affinity group {group.name or group.id}, which is on {where}"

    yield Rule(AFFINITY_RULE, passes, why, always)


def _staying(hosts: Hosts, ask: Ask, group: Group) -> tuple[MemberCounts, Collection[Claim]]:
    """A tally of the claims that the instance must be beside, and the claims of the members that move with it."""
    cache, tally = hosts.cache, member_counts_of(hosts, group)
    fenced = hosts.memo("fenced nodes", lambda: [key for key, node in cache.nodes.items() if node.fenced])
    is_new = not (ask.held or ask.instance in cache.claims or ask.instance in cache.of_instance)
    if is_new and tally.claims_on.keys().isdisjoint(fenced):
        return tally, ()
    others = (claim for claim in cache.in_group.members(group.id) if claim.instance != ask.instance)
    claims = [claim for claim in others if not _evacuated(cache, claim)]
    leaving, tally = _leaving(cache, ask, claims), MemberCounts(hosts, group.domain)
    for claim in {claim.node: claim for claim in claims if leaving.get(claim.instance) is not claim}.values():
        tally(claim, +1)
    return tally, leaving.values()


def _own_nodes(ask: Ask, group: Group) -> set[str]:
    return {claim.node for claim in ask.held if claim.group == group.id}


def _evacuated(cache: Cache, claim: Claim) -> bool:
    """Whether the claim was left on a fenced node by a member whose guest now exists on another node."""
    if not _fenced(cache, claim.node):
        return False
    others = (cache.claims[c.id] for c in cache.of_instance.get(claim.instance, ()) if not _fenced(cache, c.node))
    return any(other.state is ClaimState.CLAIMED and other.power is not Power.NONE for other in others)


def _fenced(cache: Cache, node: str) -> bool:
    return node in cache.nodes and cache.nodes[node].fenced


def _leaving(cache: Cache, ask: Ask, claims: Iterable[Claim]) -> dict[str, Claim]:
    """For each member that moves with this instance, its claim on the source node. Its other claims still count."""
    move = ask.request.move
    if move is None or not ask.held:
        return {}

    def unlikely(node: str) -> tuple[bool, bool]:
        # The instance may also have claims left by an earlier evacuation or a failed attempt.
        return _fenced(cache, node), node not in cache.nodes or cache.nodes[node].disabled is None

    source = move.fenced or min((claim.node for claim in ask.held), key=unlikely)
    moving = {*move.companions, *ask.request.instances}
    sources = {source, *move.sources}
    return {claim.instance: claim for claim in claims if claim.node in sources and claim.instance in moving}


def _room_for_all(hosts: Hosts, ask: Ask, followers: Collection[Claim]) -> Rule:
    """The rest of the group must follow the first member, so its node needs free capacity for all of them."""
    copies = 1 if followers else len(ask.request.instances)
    needed = Counter({name: amount * copies for name, amount in ask.shape.totals.items()})
    for claim in followers:
        for key, amounts in claim.allocations.items():
            if key not in hosts.cache.pools:
                needed.update(amounts)
    passes = np.logical_and.reduce([free_with_pools(hosts, name) >= amount for name, amount in needed.items()])
    passes |= hosts.mask_of([claim.node for claim in ask.held])
    count = copies + len(followers)
    return Rule("room for the group", passes, lambda host: f"lacks room for all {count} members at once", always)
