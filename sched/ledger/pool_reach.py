"""Which nodes can use which pools, in a form that sums over all pools without a loop over them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from roost.sched.ledger.records import Provider

if TYPE_CHECKING:
    from roost.sched.ledger.hosts import Hosts, HostState


_NO_AGGREGATES: frozenset[str] = frozenset()


class PoolReach:
    """It holds until a provider changes. Nodes that are in the same aggregates of pools share one list of them."""

    def __init__(self, hosts: "Hosts") -> None:
        self.pools = sorted((pool for pool in hosts.cache.pools.values() if pool.aggregates), key=lambda pool: pool.id)
        self.classes = {name for pool in self.pools for name in pool.inventories}
        self.root_rows = np.array(
            [hosts.by_id[p.root].row if p.root in hosts.by_id else 0 for p in self.pools], np.intp
        )
        self.children = [index for index, pool in enumerate(self.pools) if pool.parent]
        """The pools that are not root providers."""
        in_aggregate: dict[str, list[int]] = {}
        for index, pool in enumerate(self.pools):
            for key in pool.aggregates:
                in_aggregate.setdefault(key, []).append(index)
        joined = hosts.column("aggregates of the tree", _aggregates_of, object).tolist() if self.pools else []
        numbers: dict[frozenset[str], int] = {frozenset(): 0}
        list_of = {
            keys: numbers.setdefault(frozenset(key for key in keys or () if key in in_aggregate), len(numbers))
            for keys in dict.fromkeys(joined)
        }
        self._list_of_row = (
            np.fromiter(map(list_of.__getitem__, joined), np.intp) if joined else np.zeros(hosts.size, np.intp)
        )
        lists = [sorted({index for key in keys for index in in_aggregate[key]}) for keys in numbers]
        self._lists = [np.array(indexes, np.intp) for indexes in lists]
        self._members = np.concatenate(self._lists)
        self._list_of_member = np.repeat(np.arange(len(lists)), list(map(len, lists)))

    def total(self, by_pool: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each node, the sum of these values of `pools` over those that it can use, other than in its own tree."""
        sums = np.bincount(self._list_of_member, by_pool.take(self._members), len(self._lists))
        totals: NDArray[np.float64] = sums.take(self._list_of_row).astype(np.float64, copy=False)
        np.subtract.at(totals, self.root_rows, by_pool)
        return totals

    def total_of(self, value: Callable[[Provider], float]) -> NDArray[np.float64]:
        return self.total(np.fromiter(map(value, self.pools), np.float64, len(self.pools)))

    def indexes_for(self, host: "HostState") -> NDArray[np.intp]:
        """The places in `pools` of those that the node can use."""
        indexes: NDArray[np.intp] = self._lists[self._list_of_row[host.row]]
        return indexes.compress(self.root_rows.take(indexes) != host.row)


def _aggregates_of(host: "HostState") -> frozenset[str]:
    return frozenset(key for provider in host.tree for key in provider.aggregates) or _NO_AGGREGATES
