"""The cache as columns, with one row for each root provider.

A column is defined by a function of one `HostState`. It is filled when first asked for, and after that
only the rows that changed are computed again. So a rule is written once, for one node, and runs as a
vector over all of them.
"""

from collections.abc import Callable, Collection, Hashable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from roost.common.claims import Claim
from roost.common.hardware.withheld import Withheld
from roost.common.resources import NodeFacts
from roost.sched.ledger.columns import Columns, Turn
from roost.sched.ledger.name_sets import NameSets
from roost.sched.ledger.pool_reach import PoolReach
from roost.sched.ledger.records import Aggregate, ClaimRecord, Heartbeat, Node, Provider
from roost.sched.ledger.withholding import Withholding

if TYPE_CHECKING:
    from roost.sched.ledger.cache import Cache

T = TypeVar("T")

Mask = NDArray[np.bool_]
Vector = NDArray[np.float64]
Rows = NDArray[np.intp]

MAX_MEMOS = 256
"""Keys come from requests, so old entries are evicted."""

_NO_FACTS = NodeFacts()


class Follows(IntEnum):
    """Which changes invalidate a column. FACTS (providers, nodes and aggregates) invalidate every column."""

    FACTS = 0
    CLAIMS = 1
    HEARTBEAT = 2
    PULSE = HEARTBEAT
    """An older name that plug-ins may use."""


class HostState:
    """One node's view of the cache. It holds no data, so it is never stale."""

    __slots__ = ("cache", "id", "row")

    def __init__(self, cache: "Cache", root: str, row: int) -> None:
        self.cache = cache
        self.id = root
        self.row = row

    @property
    def provider(self) -> Provider:
        return self.cache.providers[self.id]

    @property
    def name(self) -> str:
        return self.provider.name

    @property
    def node(self) -> Node | None:
        """None for a root provider that is only a pool, or that was written through the API."""
        return self.cache.nodes.get(self.id)

    @property
    def facts(self) -> NodeFacts:
        node = self.node
        return node.facts if node else _NO_FACTS

    @property
    def heartbeat(self) -> Heartbeat | None:
        return self.cache.heartbeats.get(self.id)

    @property
    def tree(self) -> Collection[Provider]:
        return self.cache.trees[self.id].values()

    @property
    def pools(self) -> list[Provider]:
        """The pools outside the node's provider tree that share an aggregate with a provider in the tree."""
        if not self.cache.pools:
            return []
        return self.cache.hosts.pools_in({key for provider in self.tree for key in provider.aggregates}, self.id)

    @property
    def claims(self) -> Collection[ClaimRecord]:
        return self.cache.on_node.members(self.id)

    @property
    def withheld(self) -> Withheld | None:
        """What the node offers and must not give out, because claims hold it from before the node changed."""
        return self.cache.hosts.withholding.by_node().get(self.id)

    # Older names that plug-ins may use.
    holdings = claims
    pulse = heartbeat

    @property
    def aggregates(self) -> list[Aggregate]:
        return [self.cache.aggregates[key] for key in self.provider.aggregates if key in self.cache.aggregates]

    @property
    def zone(self) -> str | None:
        return next((aggregate.zone for aggregate in self.aggregates if aggregate.zone), None)

    def capacity(self, name: str) -> int:
        total = 0
        for provider in self.tree:
            if inventory := provider.inventories.get(name):
                total += inventory.capacity
        return total

    def used(self, name: str) -> int:
        return sum(self.cache.used.get(provider.id, {}).get(name, 0) for provider in self.tree)

    def free(self, name: str) -> int:
        """The free amount of a resource class in the node's provider tree, without pools."""
        cache, total = self.cache, 0
        for key, provider in cache.trees[self.id].items():
            if (inventory := provider.inventories.get(name)) is not None:
                used = cache.used.get(key)
                if (free := inventory.capacity - (used.get(name, 0) if used else 0)) > 0:
                    total += free
        return total


class Hosts:
    """The columns of all nodes. Every array has `size` rows; spare rows hold zeros. Never write to a shared array."""

    def __init__(self, cache: "Cache") -> None:
        self.cache = cache
        self.states: list[HostState | None] = []
        self.by_id: dict[str, HostState] = {}
        self.withholding = Withholding(cache)
        self._spare: list[int] = []
        self.turn = Turn()
        self.classes = NameSets(self, lambda host: (name for provider in host.tree for name in provider.inventories))
        self.traits = NameSets(self, lambda host: (name for provider in host.tree for name in provider.traits))
        self.root_traits = NameSets(self, lambda host: host.provider.traits)
        self.tallies: dict[str, Callable[[Claim, int], None]] = {}
        """By group, what is told of each claim that joins (+1) or leaves (-1) it. Like memos, they last until a
        provider, node or aggregate changes."""
        self._columns = [Columns(self.states, self.turn) for _ in Follows]
        self._memos: dict[Hashable, Any] = {}

    @property
    def size(self) -> int:
        return len(self.states)

    def at(self, row: int | np.intp) -> HostState:
        state = self.states[row]
        assert state is not None, "a spare row passed a mask"
        return state

    def find(self, name_or_id: str) -> HostState | None:
        return self.by_id.get(name_or_id) or self.by_id.get(self.cache.provider_ids.get(name_or_id, ""))

    def column(
        self,
        key: Hashable,
        compute: Callable[[HostState], Any],
        dtype: DTypeLike = np.float64,
        follows: Follows = Follows.FACTS,
    ) -> NDArray[Any]:
        """`compute` applied to every node. `key` must cover all that `compute` depends on, other than the node."""
        values = self._columns[follows].get(key)
        return self._columns[follows].add(key, compute, dtype, None) if values is None else values

    def column_of_class(
        self,
        what: str,
        name: str,
        compute: Callable[[HostState, str], Any],
        dtype: DTypeLike = np.float64,
        follows: Follows = Follows.FACTS,
    ) -> NDArray[Any]:
        """A column that is 0 for a node which lacks the resource class, so that only the others are computed."""
        columns, key = self._columns[follows], (what, name)
        if (values := columns.get(key)) is not None:
            return values
        if not (offering := self.classes.having([name])).any():
            return np.zeros(self.size, dtype)
        return columns.add(key, lambda host: compute(host, name), dtype, offering)

    def where(self, key: Hashable, test: Callable[[HostState], bool], follows: Follows = Follows.FACTS) -> Mask:
        return self.column(key, test, np.bool_, follows)

    def free(self, name: str) -> Vector:
        return self.column_of_class("free", name, HostState.free, follows=Follows.CLAIMS)

    def capacity(self, name: str) -> Vector:
        return self.column_of_class("capacity", name, HostState.capacity)

    def mask_of(self, names_or_ids: Collection[str]) -> Mask:
        mask = np.zeros(self.size, np.bool_)
        mask[[host.row for host in map(self.find, names_or_ids) if host]] = True
        return mask

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache the result of `compute` until any provider, node or aggregate changes."""
        if key not in self._memos:
            value = compute()
            if len(self._memos) >= MAX_MEMOS:
                del self._memos[next(iter(self._memos))]
            self._memos[key] = value
        return self._memos[key]  # type: ignore[no-any-return]

    def pools_in(self, aggregates: Collection[str], outside: str) -> list[Provider]:
        by_aggregate = self.memo("pools by aggregate", self._pools_by_aggregate)
        keys = sorted({pool for aggregate in aggregates for pool in by_aggregate.get(aggregate, ())})
        return [pool for pool in map(self.cache.pools.__getitem__, keys) if pool.root != outside]

    def pool_reach(self) -> PoolReach:
        return self.memo("pool reach", lambda: PoolReach(self))

    def pool_users(self) -> dict[str, Rows]:
        """For each pool, the rows of the nodes that can use it."""
        return self.memo("pool users", self._pool_users)

    def touch(self, root: str, what: Follows) -> None:
        """Called by the cache: mark the node's row stale in the columns that depend on `what`."""
        if what is Follows.FACTS:
            self._memos.clear()
            self.tallies.clear()
            self.withholding.node_changed(root)
        if host := self.by_id.get(root):
            for columns in self._columns if what is Follows.FACTS else (self._columns[what],):
                columns.touch(host.row)

    def set_root(self, provider: str, is_root: bool) -> None:
        """Called by the cache: give a root provider a row, or free the row of a provider that is no longer a root."""
        if is_root and provider not in self.by_id:
            if not self._spare:
                self._grow()
            row = self._spare.pop()
            self.states[row] = self.by_id[provider] = HostState(self.cache, provider, row)
        elif not is_root and provider in self.by_id:
            self.touch(provider, Follows.FACTS)
            row = self.by_id.pop(provider).row
            self.states[row] = None
            self._spare.append(row)

    def _grow(self) -> None:
        extra = 16 + self.size // 16
        self._spare = list(reversed(range(self.size, self.size + extra)))
        self.states.extend([None] * extra)
        for columns in self._columns:
            columns.grow(extra)

    def _pools_by_aggregate(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for pool in self.cache.pools.values():
            for aggregate in pool.aggregates:
                found.setdefault(aggregate, []).append(pool.id)
        return found

    def _pool_users(self) -> dict[str, Rows]:
        users = {}
        for pool in self.cache.pools.values():
            roots = {m.root for key in pool.aggregates for m in self.cache.in_aggregate.members(key)} - {pool.root}
            users[pool.id] = np.array([self.by_id[root].row for root in roots if root in self.by_id], np.intp)
        return users


def served_by_agents(hosts: Hosts) -> Mask:
    return hosts.where("has agent", lambda host: host.node is not None and bool(host.node.agent))
