"""Private copies of the cache for trial placements. Records are immutable, so copies share them with the cache."""

from collections.abc import Generator

from msgspec.structs import replace

from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord, Heartbeat, Node, Provider


def clone_cache(cache: Cache) -> Generator[None, None, Cache]:
    """Copy the cache as of the generator's first step. Nodes keep their order, so that ties break the same way."""
    tables = {kind: dict(table) for kind, table in cache.records.items()}
    roots = [host.id for host in cache.hosts.states if host]
    copy = Cache()
    for key in roots:
        copy.apply(Provider, key, tables[Provider].pop(key))
        yield
    for kind, table in tables.items():
        for key, record in table.items():
            copy.apply(kind, key, record)
            yield
    return copy


def clone_node(host: HostState, *, empty: bool) -> HostState:
    """The node in a new cache that has only it and its pools: with their current usage, or with none if `empty`."""
    copy, providers = Cache(), [*host.tree, *host.pools]
    roots = [host.cache.providers[pool.root] for pool in host.pools if pool.parent]
    for provider in (*providers, *roots):
        copy.apply(Provider, provider.id, provider)
    copy.apply(Node, host.id, replace(host.node, numa_usage=()) if empty and host.node else host.node)
    copy.apply(Heartbeat, host.id, host.heartbeat)
    if not empty:
        for record in host.claims:
            copy.apply(ClaimRecord, record.id, record)
        # Copy the usage too, since other nodes' claims also draw on these providers.
        copy.used = {p.id: dict(host.cache.used[p.id]) for p in providers if p.id in host.cache.used}
    return copy.hosts.by_id[host.id]
