"""Finds allocation candidates without holding up the loop.

On the loop, columns rule out most trees, and the rest are copied a slice at a time. Off the loop, the tree search
runs on each copy until there are enough candidates. So each candidate was valid at some moment during the request,
which is all that an HTTP response can promise.
"""

import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from roost.common.claims import Allocations
from roost.common.shape import Shape
from roost.sched.api import lookups
from roost.sched.api.call import Call
from roost.sched.filters.pool_masks import or_by_pool, with_provider, with_trait
from roost.sched.fitting.tree import Assignment, ProviderTree, TreeSearch, assign_to_root
from roost.sched.fleet.providers import check_classes, check_traits
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Hosts, Mask
from roost.sched.ledger.records import Provider

MAX_PARTS = 100_000
"""The most candidates in one answer, times the number of request groups."""
MAX_STEPS = 2_000_000
"""How many times one request may try a provider for a part of the shape."""
MAX_TREE_STEPS = 100_000
"""The same limit for one provider tree, so that a hard tree leaves steps for the others."""

_SLICE = 1000
"""How many providers are copied in one visit to the loop."""
_PREFILTER_S = 0.01


class Search:
    """After `run`, `providers` and `used` cover every tree that `found` draws on."""

    def __init__(self, call: Call, shape: Shape, limit: int | None) -> None:
        self._call = call
        self._shape = shape
        self._limit = limit
        self._steps = MAX_STEPS
        self._roots: Iterator[str] = iter(())
        self._seen: set[Hashable] = set()
        self.found: list[Assignment] = []
        self.providers: dict[str, Provider] = {}
        self.used: Allocations = {}
        self.complete = True

    def run(self) -> None:
        most = MAX_PARTS // len(self._shape.groups)
        wanted = min(self._limit or most, most)
        trees = self._call.read(self._begin)
        while trees:
            with self._call.shared.cpu_lock:
                for tree in trees:
                    self._search(tree, wanted)
                    if len(self.found) >= wanted or self._steps <= 0:
                        self.complete = len(self.found) == self._limit
                        return
            trees = self._call.read(self._copy_slice)

    def _begin(self, cache: Cache) -> list[ProviderTree]:
        shape = self._shape
        check_classes(cache, shape.totals)
        for need in (shape.root_traits, *(group.traits for group in shape.groups)):
            check_traits(cache, lookups.names_in(need))
        if any(group.in_tree and group.in_tree not in cache.providers for group in shape.groups):
            return []
        groups = (replace(g, in_tree=cache.providers[g.in_tree].root) if g.in_tree else g for g in shape.groups)
        self._shape = replace(shape, groups=tuple(groups))
        states = list(cache.hosts.states)
        rows = np.flatnonzero(_prefilter(cache.hosts, self._shape)).tolist()
        self._roots = (host.id for row in rows if (host := states[row]))
        return self._copy_slice(cache)

    def _copy_slice(self, cache: Cache) -> list[ProviderTree]:
        trees, size, free = [], 0, self._free
        for root in self._roots:
            if not (host := cache.hosts.by_id.get(root)):
                continue
            members = self._copy(cache, cache.trees[root].values())
            for pool in host.pools:
                if pool.id not in self.providers:
                    self._copy(cache, cache.trees.members(pool.root))
                members.append(self.providers[pool.id])
            trees.append(ProviderTree(self.providers[root], members, self.providers, free))
            if (size := size + len(members)) >= _SLICE:
                break
        return trees

    def _copy(self, cache: Cache, tree: Iterable[Provider]) -> list[Provider]:
        """Copy each provider only once, so that all candidates agree with its one provider summary."""
        copies = []
        for provider in tree:
            if provider.id not in self.providers and (used := cache.used.get(provider.id)):
                self.used[provider.id] = used.copy()
            copies.append(self.providers.setdefault(provider.id, provider))
        return copies

    def _free(self, provider: Provider, name: str) -> int:
        used = self.used.get(provider.id)
        return provider.inventories[name].capacity - (used.get(name, 0) if used else 0)

    def _search(self, tree: ProviderTree, wanted: int) -> None:
        self._steps -= len(tree.providers) * len(self._shape.groups)
        if len(tree.providers) == len(self._shape.groups) == 1:
            if (assignment := assign_to_root(tree, self._shape)) and (
                not tree.root.is_pool or self._is_new(assignment)
            ):
                self.found.append(assignment)
            return
        allowed = min(self._steps, MAX_TREE_STEPS)
        search = TreeSearch(tree, self._shape, steps=allowed)
        for assignment in search:
            search.steps -= len(assignment.mappings)
            if self._is_shown(assignment) and self._is_new(assignment):
                self.found.append(assignment)
                if len(self.found) >= wanted:
                    break
        self._steps -= allowed - search.steps
        self.complete &= search.steps > 0

    def _is_shown(self, assignment: Assignment) -> bool:
        """Before 1.29, clients expect at most one provider from each tree."""
        keys = assignment.allocations
        return self._call.version >= 29 or len({self.providers[key].root for key in keys}) == len(keys)

    def _is_new(self, assignment: Assignment) -> bool:
        """False for a duplicate. A candidate that has only pools is found again from every tree that shares them."""
        if not all(self.providers[key].is_pool for keys in assignment.mappings.values() for key in keys):
            return True
        identity = (
            frozenset((key, frozenset(amounts.items())) for key, amounts in assignment.allocations.items()),
            frozenset((suffix, frozenset(keys)) for suffix, keys in assignment.mappings.items()),
        )
        new = identity not in self._seen
        self._seen.add(identity)
        return new


def _prefilter(hosts: Hosts, shape: Shape) -> Mask:
    """The trees that may have a candidate. New columns are slow to fill, so a time limit may skip some conditions."""
    mask, end = np.ones(hosts.size, np.bool_), time.monotonic() + _PREFILTER_S
    for condition in _conditions(hosts, shape):
        mask &= condition
        if time.monotonic() > end:
            break
    return mask


def _conditions(hosts: Hosts, shape: Shape) -> Iterator[Mask]:
    for group in shape.groups:
        if group.in_tree:
            yield or_by_pool(hosts, hosts.mask_of([group.in_tree]), partial(_is_in_tree, group.in_tree))
    for name, amount in shape.totals.items():
        yield or_by_pool(hosts, hosts.free(name) >= amount, partial(_offers, name))
    for group in shape.groups:
        for ids in group.aggregates.any_of:
            yield with_provider(hosts, ("aggregate", ids), partial(_is_member, ids))
        for names in group.traits.any_of:
            yield with_trait(hosts, names)
    if traits := shape.root_traits:
        yield hosts.where(("root meets", traits), lambda host: traits.met_by(host.provider.traits))


def _is_in_tree(root: str, provider: Provider) -> bool:
    return provider.root == root


def _offers(name: str, provider: Provider) -> bool:
    return name in provider.inventories


def _is_member(aggregates: frozenset[str], provider: Provider) -> bool:
    return not aggregates.isdisjoint(provider.aggregates)
