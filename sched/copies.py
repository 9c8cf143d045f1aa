"""Private caches to try things in. Records are immutable, so a copy shares them with the real cache."""

from collections.abc import Collection, Generator

import msgspec
from msgspec.structs import replace

from roost.common.shape import Shape
from roost.sched.cache import Cache
from roost.sched.hosts import HostState
from roost.sched.ledger.records import Holding, Node, Provider, Pulse


def copy_of_all(cache: Cache) -> Generator[None, None, Cache]:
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


def copy_of_node(host: HostState, *, empty: bool) -> HostState:
    """A cache with only this node and its pools: as they are, or with nothing claimed of them."""
    copy, providers = Cache(), [*host.tree, *host.pools]
    roots = [host.cache.providers[pool.root] for pool in host.pools if pool.parent]
    for provider in (*providers, *roots):
        copy.apply(Provider, provider.id, provider)
    copy.apply(Node, host.id, replace(host.node, seated=()) if empty and host.node else host.node)
    copy.apply(Pulse, host.id, host.pulse)
    if not empty:
        for holding in host.holdings:
            copy.apply(Holding, holding.id, holding)
        # Other nodes' claims draw on these providers too.
        copy.used = {p.id: dict(host.cache.used[p.id]) for p in providers if p.id in host.cache.used}
    return copy.hosts.by_id[host.id]


def likeness(host: HostState, providers: Collection[Provider], *, empty: bool) -> bytes:
    """Equal for two nodes if fitting cannot tell these providers of theirs apart, unless the shape `names_places`."""
    places = {provider.id: place for place, provider in enumerate(providers)}
    build = [
        (p.root == host.id, places.get(p.parent or ""), p.inventories, sorted(p.traits), p.cell, bool(p.address))
        for p in providers
    ]
    if empty:
        return msgspec.msgpack.encode((build, host.facts.cells))
    seats: dict[str, list[object]] = {}
    for claim in (holding.claim for holding in host.holdings if holding.claim.cells):
        seats.setdefault(claim.instance, []).append((claim.cells, claim.emulator_cpus))
    used = [host.cache.used.get(provider.id) for provider in providers]
    return msgspec.msgpack.encode((build, host.facts.cells, used, list(seats.values())))


def names_places(shape: Shape) -> bool:
    return any(group.aggregates or group.in_tree for group in shape.groups)
