"""Adds up the per-node counts so that each pool is counted once, and says when that sum is not exact.

Nodes use their own providers before a pool. So nodes that use the same pools, and share them with no other nodes,
together take the lesser of their demand and the pools' free capacity, in whatever order they are filled. Where sets of
pools overlap, that still holds if no set can run out. Otherwise the total depends on the order.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from roost.common.shape import Shape
from roost.sched.insight.capacity.per_node import Count, portions
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider


@dataclass
class _PoolSet:
    """The nodes that use one set of pools."""

    pools: list[Provider]
    holds: int
    own: int = 0
    wanted: int = 0
    counts: Counter[tuple[bool, tuple[str, ...]]] = field(default_factory=Counter)
    """Counts of the nodes, by whether they need a pool and by what limits them when counted alone."""


class PoolTotals:
    def __init__(self, cache: Cache, shape: Shape) -> None:
        self._cache = cache
        self._shape = shape
        self._pools = [pool for pool in cache.pools.values() if pool.inventories.keys() & shape.totals.keys()]
        self._classes = {name for pool in self._pools for name in pool.inventories.keys() & shape.totals.keys()}
        self._pool_sets: dict[frozenset[str], _PoolSet] = {}
        self._order_matters = False

    @property
    def is_simple(self) -> bool:
        """Whether an instance takes at most one amount from a pool, and any pool can serve that amount."""
        traits = {
            trait
            for group in self._shape.groups
            for choices in (*group.traits.any_of, group.traits.none_of)
            for trait in choices
        }
        return (
            len(self._classes) <= 1
            and not any(group.suffix and self._classes & group.resources.keys() for group in self._shape.groups)
            and not any(pool.root in self._cache.nodes or pool.parent for pool in self._pools)
            and not any(traits & pool.traits.keys() for pool in self._cache.pools.values())
        )

    @property
    def is_exact(self) -> bool:
        """Whether `total` is what any order of placing gives."""
        seen_by: dict[str, set[frozenset[str]]] = {}
        for keys in (keys for keys, pool_set in self._pool_sets.items() if pool_set.wanted):
            for key in keys:
                seen_by.setdefault(key, set()).add(keys)
        wanted = {key: sum(self._pool_sets[keys].wanted for keys in sets) for key, sets in seen_by.items()}
        ample = {pool.id for pool in self._pools if self._holds([pool]) >= wanted.get(pool.id, 0)}
        return not self._order_matters and all(
            all(len(seen_by[key]) == 1 for key in keys) or not ample.isdisjoint(keys)
            for keys, pool_set in self._pool_sets.items()
            if pool_set.wanted
        )

    @property
    def total(self) -> int:
        """How many instances fit. Unless `is_exact`, this counts only the instances that need no pool."""
        exact = self.is_exact
        return sum(each.own + min(each.wanted, each.holds) * exact for each in self._pool_sets.values())

    @property
    def stops(self) -> Counter[str]:
        found: Counter[str] = Counter()
        for pool_set in self._pool_sets.values():
            for (wants, stops), nodes in pool_set.counts.items():
                if wants and pool_set.wanted >= pool_set.holds:
                    stops = (*self._classes, *(stops if pool_set.wanted == pool_set.holds else ()))
                found.update(dict.fromkeys((with_pools(stop, pool_set.pools) for stop in stops), nodes))
        return found

    def pools_of(self, host: HostState) -> list[Provider]:
        return [pool for pool in host.pools if self._classes & pool.inventories.keys()] if self._pools else []

    def add(self, host: HostState, pools: list[Provider], count: Count) -> None:
        keys = frozenset(pool.id for pool in pools)
        if keys not in self._pool_sets:
            self._pool_sets[keys] = _PoolSet(pools, self._holds(pools))
        pool_set = self._pool_sets[keys]
        pool_set.own += count.own
        pool_set.wanted += count.total - count.own
        pool_set.counts[count.total > count.own, count.stops] += 1
        # A device far from the guest's NUMA cells is tried after the pools, so "own providers first" does not hold.
        if pools and self._shape.numa and any(p.parent and self._classes & p.inventories.keys() for p in host.tree):
            self._order_matters = True

    def _holds(self, pools: list[Provider]) -> int:
        return sum(portions(self._cache, pools, name, self._shape.totals[name]) for name in self._classes)


def with_pools(what: str, pools: Iterable[Provider]) -> str:
    """If `what` is a resource class, append the names of the pools that have it."""
    names = sorted(pool.name for pool in pools if what in pool.inventories)
    return f"{what} in pool {', '.join(names)}" if names else what
