"""Private caches to try things in. Records are immutable, so a copy shares them with the real cache."""

from collections.abc import Generator

from msgspec.structs import replace

from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord, Heartbeat, Node, Provider


def clone_cache(cache: Cache) -> Generator[None, None, Cache]:
    """The cache as it stands at the first step. Nodes keep their order, so that ties fall the same way."""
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
    """A cache with only this node and its pools: as they are, or with nothing claimed of them."""
    copy, providers = Cache(), [*host.tree, *host.pools]
    roots = [host.cache.providers[pool.root] for pool in host.pools if pool.parent]
    for provider in (*providers, *roots):
        copy.apply(Provider, provider.id, provider)
    copy.apply(Node, host.id, replace(host.node, numa_usage=()) if empty and host.node else host.node)
    copy.apply(Heartbeat, host.id, host.heartbeat)
    if not empty:
        for record in host.claims:
            copy.apply(ClaimRecord, record.id, record)
        # Other nodes' claims draw on these providers too.
        copy.used = {p.id: dict(host.cache.used[p.id]) for p in providers if p.id in host.cache.used}
    return copy.hosts.by_id[host.id]
