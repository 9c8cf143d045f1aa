"""Enough of each resource class, on the node or in its pools. Fitting then checks provider by provider."""

from collections.abc import Callable, Iterable

import numpy as np

from roost.common.resources import Amounts
from roost.sched.filters.base import Filter, Rule, unlimited
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Vector
from roost.sched.ledger.records import Provider
from roost.sched.request import Ask


class Capacity(Filter):
    always_at = 40

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        return [_enough(hosts, name, amount) for name, amount in ask.shape.totals.items()]


def free_with_pools(hosts: Hosts, name: str) -> Vector:
    """Each node's free amount of a resource class: its own, plus that of every pool that it can use."""
    cache = hosts.cache
    own = hosts.free(name)
    return _plus_pools(hosts, name, own, lambda pool: max(0, cache.free(pool, name))) if cache.pools else own


def _plus_pools(hosts: Hosts, name: str, own: Vector, amount_of: Callable[[Provider], int]) -> Vector:
    total = own
    for key, rows in hosts.pool_users().items():
        pool = hosts.cache.pools[key]
        if name in pool.inventories:
            total = total.copy() if total is own else total
            total[rows] += amount_of(pool)
    return total


def _enough(hosts: Hosts, name: str, amount: int) -> Rule:
    free = free_with_pools(hosts, name)

    def shortage(host: HostState) -> Amounts:
        offered = host.capacity(name) or any(name in pool.inventories for pool in host.pools)
        return {name: round(amount - free[host.row])} if offered else {}

    def why(host: HostState) -> str:
        if not (short := shortage(host)):
            return f"has no {name}"
        pools = [pool.name for pool in host.pools if name in pool.inventories]
        return f"is short of {short[name]} {name}" + (f" in pool {', '.join(pools)}" if pools else "")

    def ever() -> Mask:
        return _plus_pools(hosts, name, hosts.capacity(name), lambda p: p.inventories[name].capacity) >= amount

    return Rule(name, free >= amount, why, ever, lambda: np.clip(1 - free / amount, 0, 1), unlimited, shortage=shortage)
