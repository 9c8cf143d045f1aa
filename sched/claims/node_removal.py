"""Removes a node from the ledger, with its devices and claims."""

from roost.common.errors import Conflict
from roost.common.resources import Writer
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import FleetRecord, Removal


def remove_node(cache: Cache, host: HostState) -> None:
    """Remove a node, its devices and its claims. A node with claims must be fenced, so that no guest still runs."""
    node, records, tree = cache.nodes[host.id], list(host.claims), list(host.tree)
    own = {provider.id for provider in tree}
    for record in cache.claims.values() if own & cache.used.keys() else ():
        foreign = record.writer is Writer.API or record.claim.node != host.id
        if foreign and own & record.claim.allocations.keys():
            raise Conflict(f"the consumer {record.id} has allocations on {host.name}: delete them first")
    if records and not node.fenced:
        claims = "a claim" if len(records) == 1 else f"{len(records)} claims"
        raise Conflict(f"{host.name} still has {claims}: drain it, or turn it off and fence it")
    heartbeat = [host.heartbeat] if host.heartbeat else []
    for record in records:
        advance(cache, ClaimEvent.REMOVE_NODE, record)
    rest: list[FleetRecord] = [*cache.tombstones.members(host.id), *heartbeat, node, *reversed(tree)]
    for each in rest:
        cache.remove(each)
    cache.put(Removal(node.id, node.epoch))
