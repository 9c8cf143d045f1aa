"""Counts a server group's members in each place. A large group's count is kept, and follows each claim."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from roost.common.claims import Claim
from roost.common.requests import Group
from roost.sched.filters.metadata import rows_by_value, values_of
from roost.sched.ledger.hosts import Hosts, Rows, Vector
from roost.sched.request import Ask

K = TypeVar("K")

SMALL = 16
"""A group of up to this many claims is counted afresh."""
MAX_KEPT = 128


class MemberCounts:
    """A place is a node's id or, with a `domain`, a value of that key in aggregate metadata."""

    def __init__(self, hosts: Hosts, domain: str | None) -> None:
        self._hosts = hosts
        self.domain = domain
        self.claims_on: dict[str, int] = {}
        """By node."""
        self.nodes_in = Counter[str]()
        """By place, how many of those nodes it has."""
        self._claims: dict[tuple[str, str], int] = {}
        """By place and instance."""
        self._members: dict[str, int] = {}
        self._by_row = np.zeros(hosts.size)
        self._changed_places: set[str] = set()

    def __call__(self, claim: Claim, sign: int) -> None:
        """Count a claim that joins the group, or with a `sign` of -1, one that leaves it."""
        places = self._places_of(claim.node)
        if _add(self.claims_on, claim.node, sign) and self.domain:
            self.nodes_in.update(dict.fromkeys(places, sign))
        for place in places:
            if _add(self._claims, (place, claim.instance), sign):
                _add(self._members, place, sign)
                self._changed_places.add(place)

    def members_near(self) -> Vector:
        """For each node, the members in its place; in several places, the highest count. Do not change the array."""
        hosts, by_row, changed = self._hosts, self._by_row, self._changed_places
        if not self.domain:
            for node in changed:
                by_row[hosts.by_id[node].row] = self._members.get(node, 0)
        elif changed:
            rows_of = rows_by_value(hosts, self.domain)
            if hosts.memo(("overlapping", self.domain), lambda: _overlap(hosts, rows_of.values())):
                by_row.fill(0)
                for place, count in self._members.items():
                    by_row[rows_of[place]] = np.maximum(by_row[rows_of[place]], count)
            else:
                for place in changed:
                    by_row[rows_of[place]] = self._members.get(place, 0)
        changed.clear()
        return by_row

    def _places_of(self, node: str) -> Collection[str]:
        if (host := self._hosts.by_id.get(node)) is None:
            return ()
        return values_of(host, self.domain) if self.domain else (node,)


def member_counts_of(hosts: Hosts, group: Group) -> MemberCounts:
    kept = hosts.tallies.get(group.id)
    if isinstance(kept, MemberCounts) and kept.domain == group.domain:
        return kept
    tally, claims = MemberCounts(hosts, group.domain), hosts.cache.in_group.members(group.id)
    for claim in claims:
        tally(claim, +1)
    if len(claims) > SMALL:
        if len(hosts.tallies) >= MAX_KEPT:
            del hosts.tallies[next(iter(hosts.tallies))]
        hosts.tallies[group.id] = tally
    return tally


def other_members_near(hosts: Hosts, ask: Ask, group: Group) -> Vector:
    """Like `MemberCounts.members_near`, in a new array, and without the instance that is being placed."""
    with without_own_claims(hosts, ask, group) as tally:
        return tally.members_near().copy()


@contextmanager
def without_own_claims(hosts: Hosts, ask: Ask, group: Group) -> Iterator[MemberCounts]:
    cache, tally = hosts.cache, member_counts_of(hosts, group)
    members = cache.in_group.get(group.id, {})
    # An allocation that was written through the API has its instance's id.
    keys = {ask.instance, *(claim.id for claim in cache.of_instance.get(ask.instance, ()))}
    own = [members[key] for key in keys if key in members and members[key].instance == ask.instance]
    for claim in own:
        tally(claim, -1)
    try:
        yield tally
    finally:
        for claim in own:
            tally(claim, +1)


def _add(counts: dict[K, int], key: K, sign: int) -> bool:
    """Change a count by `sign`. Returns whether the key was added or removed."""
    count = counts.pop(key, 0) + sign
    if count:
        counts[key] = count
    return count == (sign > 0)


def _overlap(hosts: Hosts, places: Collection[Rows]) -> bool:
    """Whether a node is in more than one place."""
    rows = np.concatenate([*places, np.zeros(0, np.intp)])
    return bool(np.bincount(rows, minlength=hosts.size).max(initial=0) > 1)
