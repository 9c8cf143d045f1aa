"""Masks of the nodes that can use a matching provider: in their own provider tree, or as a pool."""

from collections.abc import Callable, Hashable

from roost.sched.ledger.hosts import Hosts, Mask
from roost.sched.ledger.records import Provider

ProviderTest = Callable[[Provider], bool]


def or_by_pool(hosts: Hosts, own: Mask, test: ProviderTest) -> Mask:
    """A new mask: the nodes of `own`, and those that can use a pool which passes the test."""
    mask = own.copy()
    for pool in filter(test, hosts.cache.pools.values()):
        mask[hosts.pool_users()[pool.id]] = True
    return mask


def with_provider(hosts: Hosts, key: Hashable, test: ProviderTest) -> Mask:
    """The nodes with a provider or pool that passes `test`. `key` must cover all else that `test` depends on."""
    return or_by_pool(hosts, hosts.where(("tree has", key), lambda host: any(map(test, host.tree))), test)


def with_trait(hosts: Hosts, choices: frozenset[str]) -> Mask:
    key = "trait", choices
    return hosts.memo(key, lambda: with_provider(hosts, key, lambda provider: not choices.isdisjoint(provider.traits)))
