"""Proves, on the real rules, that a request would fit if some claims were gone, and finds the fewest of them.

It removes claims from the likeliest nodes until the whole request is placed. Then it puts each claim back, the one most
worth keeping first, and keeps it there if the instances that it displaces fit again. The cache is left as it was.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from roost.common.claims import Claim
from roost.common.errors import OverQuota
from roost.common.requests import GroupPolicy
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.ledger.records import ClaimRecord
from roost.sched.queue.leavers import Leavers, Vacancy, likeliest_nodes, vacancies_on
from roost.sched.queue.placer import Placer, reach_when_cleared

STEPS_PER_MISS = 500
"""The price of a node that is cleared to no purpose, from the request's budget."""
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
    for elsewhere in (False, True) if placer.amounts != placer.shape.totals or (group and group.domain) else (False,):
        allowed = usable
        for _ in range(DOMAINS if is_bound_to_domain else 1):
            with placer.cache.trial():
                search = _Search(placer, leavers, clearable, allowed, cost)
                try:
                    if search.place_all(elsewhere):
                        return search.trimmed()
                except OverQuota:
                    return None
                if not (is_bound_to_domain and search.placed):
                    break
                allowed = allowed & ~next(r.passes for r in placer.decision().rules if r.name == "affinity")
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
        self._for_others: set[str] = set()
        """Those of `_removed` that were in the way on other nodes than their own."""
        self._preemptors = [
            hold for hold in self._cache.holds.values() if hold.claims and hold.id not in placer.ahead_of
        ]
        self.placed: dict[int, Claim] = {}

    def place_all(self, elsewhere: bool) -> bool:
        placer = self._placer
        if elsewhere:
            self._remove(others := list(self._in_the_way_elsewhere()))
            self._for_others = {claim.id for claim in others}
        self.placed = placer.reserve_some(placer.indexes, self._allowed)
        self._cleared |= (
            self._cache.hosts.mask_of([claim.node for claim in self.placed.values()]) & ~self._evicting_on()
        )
        while (left := self._unplaced()) and placer.budget.steps > 0 and (vacancies := self._next_vacancies(len(left))):
            full: set[str] = set()
            for vacancy in vacancies:
                if vacancy.host.id not in full and left and placer.budget.steps > 0:
                    if self._fill(vacancy, left[-1]):
                        left.pop()
                    else:
                        full.add(vacancy.host.id)
        return not self._unplaced()

    def trimmed(self) -> Room:
        records = sorted(self._removed.values(), key=lambda each: self._leavers.rank(each.claim), reverse=True)
        needed = [record.claim for record in records if not self._put_back(record)]
        return Room([self.placed[index] for index in self._placer.indexes], needed)

    def _unplaced(self) -> list[int]:
        return [index for index in reversed(self._placer.indexes) if index not in self.placed]

    def _next_vacancies(self, count: int) -> list[Vacancy]:
        placer, hosts, group = self._placer, self._cache.hosts, self._placer.hard_group
        among = self._unvisited & reach_when_cleared(placer.decision(self._unplaced()[0]))
        among &= self._leavers.nodes(hosts)
        together = count if group and not group.domain and group.policy is GroupPolicy.AFFINITY else 1
        wanted = {name: amount * together for name, amount in placer.amounts.items()}
        for name, amount in wanted.items():
            most = (
                hosts.capacity(name) if self._leavers.others else hosts.free(name) + self._leavers.amounts(hosts, name)
            )
            among &= most >= amount
        nodes = likeliest_nodes(hosts, among, wanted, self._leavers, max(1, count // together))
        self._unvisited &= ~hosts.mask_of([host.id for host in nodes])
        placer.budget.steps -= len(nodes)
        vacancies = [
            each for host in nodes for each in vacancies_on(host, placer.amounts, self._leavers_on(host), count)
        ]
        if together > 1:
            last = {vacancy.host.id: vacancy for vacancy in vacancies}
            vacancies = [last[vacancy.host.id] for vacancy in vacancies]
        return sorted(vacancies, key=self._cost)

    def _leavers_on(self, host: HostState) -> list[Claim]:
        return [claim for claim in self._leavers.on(host) if claim.id not in self._own]

    def _fill(self, vacancy: Vacancy, index: int) -> bool:
        """Place one instance on the vacancy's node. Amounts alone may not be what keeps it out."""
        cache, host = self._cache, vacancy.host
        mark, removed, was_cleared = len(cache.changes), len(self._removed), self._cleared[host.row]
        if not was_cleared:
            self._bring_in_preemptors(host)
        self._cleared[host.row] = True
        self._remove(vacancy.leavers[: vacancy.needed])
        only = cache.hosts.mask_of([host.id])
        found = self._reserve([index], only)
        if found or (self._remove(vacancy.leavers) and (found := self._reserve([index], only))):
            self.placed |= found
            return True
        cache.roll_back(mark)
        self._removed = dict(itertools.islice(self._removed.items(), removed))
        self._cleared[host.row] = was_cleared
        self._placer.budget.steps -= 0 if was_cleared else STEPS_PER_MISS
        return False

    def _bring_in_preemptors(self, host: HostState) -> None:
        """Show the node as it will be when the evictions that are under way have ended."""
        cache = self._cache
        for record in list(host.claims):
            if record.id in cache.evictions and not cache.evictions[record.id].abandoned:
                advance(cache, ClaimEvent.REPORT_GONE, record)
        for hold in (hold for hold in self._preemptors if host.id in hold.nodes):
            admit(cache, ClaimEvent.REPORT_CLAIMED, [ClaimRecord(c) for c in hold.claims if c.node == host.id])

    def _evicting_on(self) -> Mask:
        return self._cache.hosts.mask_of([node for hold in self._preemptors for node in hold.nodes])

    def _reserve(self, indexes: list[int], among: Mask) -> dict[int, Claim]:
        """On cleared nodes the preemptors' claims stand for their holds."""
        placer, ahead_of = self._placer, self._placer.ahead_of
        placer.ahead_of = {*ahead_of, *(hold.id for hold in self._preemptors if not hold.pools)}
        try:
            return placer.reserve_some(indexes, among)
        finally:
            placer.ahead_of = ahead_of

    def _remove(self, claims: Iterable[Claim]) -> bool:
        records = [self._cache.claims[claim.id] for claim in claims if claim.id in self._cache.claims]
        for record in records:
            advance(self._cache, ClaimEvent.REPORT_GONE, record)
            self._removed[record.id] = record
        return bool(records)

    def _put_back(self, record: ClaimRecord) -> bool:
        """Restore a claim, unless the request would then no longer fit."""
        cache, claim, mark = self._cache, record.claim, len(self._cache.changes)
        displaced = [index for index, own in self.placed.items() if own.node == claim.node]
        admit(cache, ClaimEvent.REPORT_CLAIMED, [record])
        if record.id in self._for_others or self._overdraws_pool(claim):
            displaced = list(self.placed)
        for index in displaced:
            advance(cache, ClaimEvent.WITHDRAW, cache.claims[self.placed[index].id])
        again = self._reserve(displaced, self._cleared) if displaced and self._has_room_for(len(displaced)) else {}
        if len(again) < len(displaced):
            cache.roll_back(mark)
            return False
        self.placed |= again
        return True

    def _overdraws_pool(self, claim: Claim) -> bool:
        cache = self._cache
        pools = [(cache.pools[key], amounts) for key, amounts in claim.allocations.items() if key in cache.pools]
        return any(cache.free(pool, name) < 0 for pool, amounts in pools for name in amounts)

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
        short = {
            (pool.id, name): lacking
            for pool in cache.pools.values()
            for name, amount in placer.shape.totals.items()
            if name in pool.inventories
            and (lacking := amount * len(placer.indexes) - cache.free(pool, name)) > 0
            and reach[hosts.pool_users()[pool.id]].any()
        }
        apart = group.id if group and group.policy is GroupPolicy.ANTI_AFFINITY else None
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
