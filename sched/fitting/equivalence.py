"""Finds nodes that fitting cannot tell apart, so that only one of them has to be tried."""

from collections.abc import Collection

import msgspec

from roost.common.shape import Shape
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Provider


def equivalence_key(host: HostState, providers: Collection[Provider], *, empty: bool) -> bytes:
    """Equal for two nodes that fit every shape alike, except a shape that names providers or aggregates."""
    indexes = {provider.id: index for index, provider in enumerate(providers)}
    hardware = [
        (p.root == host.id, indexes.get(p.parent or ""), p.inventories, sorted(p.traits), p.cell, bool(p.address))
        for p in providers
    ]
    if empty:
        return msgspec.msgpack.encode((hardware, host.facts.cells))
    if host.withheld:  # what it holds back follows from claims and addresses that this key leaves out
        return host.id.encode()
    numa_claims: dict[str, list[object]] = {}
    for claim in (record.claim for record in host.claims if record.claim.cells):
        numa_claims.setdefault(claim.instance, []).append((claim.cells, claim.emulator_cpus))
    used = [host.cache.used.get(provider.id) for provider in providers]
    reported = host.node.numa_usage if host.node else ()
    holds = host.cache.holds.values() if host.cache.pools else ()
    held = [[hold.nodes.get(p.id) or hold.pools.get(p.id) for p in providers] for hold in holds]
    return msgspec.msgpack.encode((hardware, host.facts.cells, used, list(numa_claims.values()), reported, held))


def names_trees_or_aggregates(shape: Shape) -> bool:
    return any(group.aggregates or group.in_tree or group.avoided for group in shape.groups)
