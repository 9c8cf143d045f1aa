"""Proves, on the real rules, that a request would fit if some claims were gone, and finds the fewest of them.

It removes claims from the likeliest nodes until the whole request is placed. Then it puts each claim back, the one most
worth keeping first, and keeps it there if the instances that it displaces fit again. The cache is left as it was.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roost.common.claims import Allocations, Claim, add_usage
from roost.common.errors import OverQuota
from roost.common.requests import GroupPolicy
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.filters.metadata import values_of, with_value
from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.ledger.records import ClaimRecord, Hold
from roost.sched.queue.leavers import Leavers, Vacancy, amount_on, likeliest_nodes, vacancies_on
from roost.sched.queue.placer import Placer, reach_when_cleared
from roost.sched.queue.screens import kept_on

MISSES = 200
"""How many nodes may be cleared to no purpose."""
FIRST_MISSES = 8
"""The same, before claims on other nodes are considered."""
DOMAINS = 4
"""How many failure domains are tried for an affinity group."""
MAX_ELSEWHERE = 2000
"""How many claims on other nodes are considered, for their part of a pool or their place in a group."""

Cost = Callable[[Vacancy], tuple[float, ...]]


class Room(NamedTuple):
    claims: list[Claim]
    """Where the instances would go."""
    leavers: list[Claim]
    """What must go first. Claims that are being evicted already are left out."""


def find_room(placer: Placer, leavers: Leavers, usable: Mask, clearable: Mask, cost: Cost) -> Room | None:
    """The cheapest vacancies are cleared first."""
    group = placer.hard_group
    is_bound_to_domain = bool(group and group.domain and group.policy is GroupPolicy.AFFINITY)
    may_be_elsewhere = placer.amounts != placer.shape.totals or bool(group and group.domain)
    for elsewhere in (False, True) if may_be_elsewhere else (False,):
        allowed = usable
        for _ in range(DOMAINS if is_bound_to_domain else 1):
            with placer.cache.trial():
                search = _Search(placer, leavers, clearable, allowed, cost)
                try:
                    if search.place_all(elsewhere, FIRST_MISSES if may_be_elsewhere and not elsewhere else MISSES):
                        return search.trimmed()
                except OverQuota:
                    return None
                if not (is_bound_to_domain and search.placed):
                    break
                for rule in (rule for rule in placer.decision().rules if rule.name == "affinity"):
                    allowed = allowed & ~rule.passes
    return None


class _Search:
    def __init__(self, placer: Placer, leavers: Leavers, clearable: Mask, allowed: Mask, cost: Cost) -> None:
        self._placer = placer
        self._cache = placer.cache
        self._leavers = leavers
        self._allowed = allowed
        self._clearable = clearable
        self._unvisited = clearable & allowed
        self._cost = cost
        self._own = set(placer.request.claims)
        self._cleared = placer.cache.hosts.mask_of(())
        self._removed: dict[str, ClaimRecord] = {}
        self._misses_left = 0
        self.placed: dict[int, Claim] = {}

    def place_all(self, elsewhere: bool, misses: int) -> bool:
        placer, self._misses_left = self._placer, misses
        if elsewhere:
            self._remove(list(self._in_the_way_elsewhere()))
        self.placed = placer.reserve_some(placer.indexes, self._allowed)
        self._cleared |= self._cache.hosts.mask_of([claim.node for claim in self.placed.values()])
        while (left := self._unplaced()) and self._may_go_on() and (vacancies := self._next_vacancies(len(left))):
            full: set[str] = set()
            for vacancy in vacancies:
                if not (left and self._may_go_on()):
                    break
                if vacancy.host.id not in full and self._fill(vacancy, left[-1]):
                    left.pop()
                else:
                    full.add(vacancy.host.id)
        return not self._unplaced()

    def trimmed(self) -> Room:
        self._on_node: dict[str, set[int]] = {}
        for index, claim in self.placed.items():
            self._on_node.setdefault(claim.node, set()).add(index)
        self._has_spare = self._has_room_for(1)
        records = sorted(self._removed.values(), key=lambda each: self._leavers.rank(each.claim), reverse=True)
        needed = [record.claim for record in records if not self._put_back(record)]
        return Room([self.placed[index] for index in self._placer.indexes], needed)

    def _may_go_on(self) -> bool:
        return self._misses_left > 0 and self._placer.budget.steps > 0

    def _unplaced(self) -> list[int]:
        return [index for index in reversed(self._placer.indexes) if index not in self.placed]

    def _next_vacancies(self, count: int) -> Iterator[Vacancy] | None:
        """Those of the likeliest nodes that have not been visited, cheapest first."""
        placer, hosts, group, leavers = self._placer, self._cache.hosts, self._placer.hard_group, self._leavers
        among = self._unvisited & reach_when_cleared(placer.decision(self._unplaced()[0])) & leavers.nodes(hosts)
        together = count if group and not group.domain and group.policy is GroupPolicy.AFFINITY else 1
        wanted = {name: amount * together for name, amount in placer.amounts.items()}
        kept = kept_on(self._cache, np.arange(hosts.size), self._preemptors())
        for name, amount in wanted.items():
            most = hosts.capacity(name) if leavers.others else hosts.free(name) + leavers.amounts(hosts, name)
            among &= most - kept.get(name, 0) >= amount
        if not (nodes := likeliest_nodes(hosts, among, wanted, leavers, max(1, count // together))):
            return None
        self._unvisited &= ~hosts.mask_of([host.id for host in nodes])
        placer.budget.steps -= len(nodes)

        def on(host: HostState) -> Iterator[Vacancy]:
            promised = {name: int(each[host.row]) for name, each in kept.items()}
            found = vacancies_on(host, wanted, self._leavers_on(host), count // together, promised)
            return (vacancy for vacancy in found for _ in range(together))

        return heapq.merge(*map(on, nodes), key=self._cost)

    def _preemptors(self) -> list[Hold]:
        return [hold for hold in self._cache.holds.values() if hold.claims and hold.id not in self._placer.ahead_of]

    def _leavers_on(self, host: HostState) -> list[Claim]:
        return [claim for claim in self._leavers.on(host) if claim.id not in self._own]

    def _fill(self, vacancy: Vacancy, index: int) -> bool:
        """Place one instance on the vacancy's node. Amounts alone may not be what keeps it out."""
        cache, host, reserve = self._cache, vacancy.host, self._placer.reserve_some
        mark, removed, only = len(cache.changes), len(self._removed), cache.hosts.mask_of([host.id])
        if cache.evictions or cache.line.preempting:
            self._bring_in_preemptors(host)
        self._remove(vacancy.leavers[: vacancy.needed])
        if (found := reserve([index], only)) or (self._remove(vacancy.leavers) and (found := reserve([index], only))):
            self.placed |= found
            self._cleared[host.row] = True
            return True
        cache.roll_back(mark)
        while len(self._removed) > removed:
            self._removed.popitem()
        self._misses_left -= not self._cleared[host.row]
        return False

    def _bring_in_preemptors(self, host: HostState) -> None:
        """Show the node as it will be when the evictions that are under way have ended: with claims for their holds."""
        cache = self._cache
        for record in list(host.claims):
            if record.id in cache.evictions and not cache.evictions[record.id].abandoned:
                advance(cache, ClaimEvent.REPORT_GONE, record)
        for hold in (hold for hold in self._preemptors() if host.id in hold.nodes):
            here, pools = [c for c in hold.claims if c.node == host.id], {k: dict(v) for k, v in hold.pools.items()}
            for claim in here:
                add_usage(pools, {key: each for key, each in claim.allocations.items() if key in hold.pools}, -1)
            admit(cache, ClaimEvent.REPORT_CLAIMED, [ClaimRecord(claim) for claim in here])
            self._own.update(claim.id for claim in here)
            nodes = {key: each for key, each in hold.nodes.items() if key != host.id}
            cache.put(
                replace(hold, nodes=nodes, pools=pools, claims=tuple(c for c in hold.claims if c.node != host.id))
            )

    def _remove(self, claims: Iterable[Claim]) -> bool:
        records = [self._cache.claims[claim.id] for claim in claims if claim.id in self._cache.claims]
        for record in records:
            advance(self._cache, ClaimEvent.REPORT_GONE, record)
            self._removed[record.id] = record
        return bool(records)

    def _put_back(self, record: ClaimRecord) -> bool:
        """Restore a claim, unless the request would then no longer fit."""
        cache, claim, mark = self._cache, record.claim, len(self._cache.changes)
        if not self._has_spare and self._overfills_its_node(claim):
            return False
        admit(cache, ClaimEvent.REPORT_CLAIMED, [record])
        displaced = []
        for index in self._in_conflict_with(claim):
            if self.placed[index].id in cache.claims:
                advance(cache, ClaimEvent.WITHDRAW, cache.claims[self.placed[index].id])
                displaced.append(index)
        has_room = displaced and self._has_room_for(len(displaced))
        again = self._placer.reserve_some(displaced, self._cleared) if has_room else {}
        if len(again) < len(displaced):
            cache.roll_back(mark)
            return False
        for index, own in again.items():
            self._on_node[self.placed[index].node].discard(index)
            self._on_node.setdefault(own.node, set()).add(index)
        self.placed |= again
        self._has_spare = self._has_spare and self._has_room_for(1)
        return True

    def _overfills_its_node(self, claim: Claim) -> bool:
        host, amounts = self._cache.hosts.by_id[claim.node], self._placer.amounts
        is_alone = claim.instance not in self._cache.of_instance  # an instance's claims may overlap
        is_short = any(host.free(name) < amount_on(host, claim, name) for name in amounts)
        return is_alone and is_short and bool(self._on_node.get(claim.node))

    def _in_conflict_with(self, claim: Claim) -> Iterator[int]:
        """The instances to place again: on the claim's node, in its group's domain, and on a pool that is short."""
        cache, group = self._cache, self._placer.hard_group
        yield from sorted(self._on_node.get(claim.node, ()))
        if group and group.domain and claim.group == group.id:
            near = with_value(cache.hosts, group.domain, values_of(cache.hosts.by_id[claim.node], group.domain))
            yield from (index for index, own in self.placed.items() if near[cache.hosts.by_id[own.node].row])
        for key in sorted(claim.allocations.keys() & cache.pools.keys()):
            for index in (index for index, own in self.placed.items() if key in own.allocations):
                if not self._is_overdrawn(key):
                    break
                yield index

    def _is_overdrawn(self, key: str) -> bool:
        cache, pool = self._cache, self._cache.pools[key]
        kept = [hold.pools[key] for hold in self._preemptors() if key in hold.pools]
        wanted = self._placer.shape.totals.keys() & pool.inventories.keys()
        return any(cache.free(pool, name) < sum(each.get(name, 0) for each in kept) for name in wanted)

    def _has_room_for(self, count: int) -> bool:
        hosts, amounts = self._cache.hosts, self._placer.amounts
        if not amounts:
            return True
        rooms = [hosts.free(name).compress(self._cleared) // amount for name, amount in amounts.items()]
        return bool(np.minimum.reduce(rooms).sum() >= count)

    def _in_the_way_elsewhere(self) -> Iterator[Claim]:
        """The members of an anti-affinity group, and for each pool that is short, enough of the claims on it."""
        cache, placer, hosts = self._cache, self._placer, self._cache.hosts
        group, reach = placer.hard_group, reach_when_cleared(placer.decision()) & self._allowed
        kept = Allocations()
        for hold in self._preemptors():
            add_usage(kept, hold.pools, +1)
        short = {
            (pool.id, name): lacking
            for pool in cache.pools.values()
            for name, amount in placer.shape.totals.items()
            if name in pool.inventories
            and (lacking := amount * len(placer.indexes) - cache.free(pool, name) + kept.get(pool.id, {}).get(name, 0))
            > 0
            and reach[hosts.pool_users()[pool.id]].any()
        }
        apart = group.id if group and group.domain and group.policy is GroupPolicy.ANTI_AFFINITY else None
        nodes = self._clearable & self._leavers.nodes(hosts)
        every = (claim for row in nodes.nonzero()[0].tolist() for claim in self._leavers_on(hosts.at(row)))
        claims = (
            [c for c in itertools.islice(every, MAX_ELSEWHERE) if c.id not in cache.evictions] if short or apart else []
        )
        for claim in sorted(claims, key=self._leavers.rank):
            helps = [
                (k, name, n)
                for k, each in claim.allocations.items()
                for name, n in each.items()
                if short.get((k, name), 0) > 0
            ]
            if helps or (apart and claim.group == apart):
                short.update({(k, name): short[k, name] - amount for k, name, amount in helps})
                yield claim
