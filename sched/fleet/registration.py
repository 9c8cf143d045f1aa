"""Registration, and the providers that agents describe. An agent changes only what it wrote itself."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from roost.common.errors import Conflict, quoted
from roost.common.names import SHARING_TRAIT, derive_id
from roost.common.reports import Applicant, Grant, Registration
from roost.common.resources import DeviceSpec, Inventory, NodeSpec, PoolSpec, Seeds, Writer
from roost.sched.fleet.providers import check_name_is_free, declare_names, store_provider
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Aggregate, Node, Provider

K = TypeVar("K")


def register_nodes(cache: Cache, registration: Registration, now: float) -> list[Grant]:
    _seed(cache, registration.seeds, now)
    return [_register(cache, registration, applicant, now) for applicant in registration.nodes]


def release_nodes(cache: Cache, epochs: Mapping[str, int]) -> list[str]:
    """Put the nodes that are still in these epochs in maintenance until their next snapshot. Returns their names."""
    nodes = [node for key, epoch in epochs.items() if (node := cache.nodes.get(key)) and node.epoch == epoch]
    for node in nodes:
        cache.put(replace(node, facts=replace(node.facts, maintenance="its agent no longer serves it"), digest=""))
    return [cache.providers[node.id].name for node in nodes]


def last_epoch(cache: Cache, node: str) -> int:
    record = cache.nodes.get(node) or cache.removals.get(node)
    return record.epoch if record else 0


def open_epoch(cache: Cache, applicant: Applicant, agent: str, epoch: int, interval_s: float, now: float) -> Node:
    """Assign a node to an agent. The node gets no work until its first snapshot in the new epoch."""
    key = applicant.id
    check_name_is_free(cache, key, applicant.name)
    if provider := cache.providers.get(key):
        if provider.parent:
            raise Conflict(f"its id is that of {provider.name}, which is not a root provider")
        store_provider(cache, replace(provider, name=applicant.name, writer=Writer.AGENT), now)
    else:
        joined = {_aggregate_id(cache, name): Writer.API for name in applicant.aggregates}
        store_provider(cache, Provider(key, applicant.name, key, aggregates=joined), now)
    if key in cache.heartbeats:
        cache.remove(cache.heartbeats[key])
    if key in cache.removals:
        cache.remove(cache.removals[key])
    node = cache.nodes.get(key) or Node(key, agent, epoch, interval_s)
    returning = node.fenced or node.returning
    node = replace(node, agent=agent, epoch=epoch, interval_s=interval_s, fenced=False, returning=returning)
    cache.put(node)
    return node


def digest_of(spec: NodeSpec) -> str:
    return hashlib.blake2b(msgspec.json.encode(spec), digest_size=12).hexdigest()


def lacks_part_of(cache: Cache, spec: NodeSpec) -> bool:
    """Whether the ledger lacks a provider, inventory or trait of the spec.

    Another writer's inventory or trait hides the agent's of the same name, and may since have been deleted.
    """
    offers: tuple[NodeSpec | DeviceSpec, ...] = (spec, *spec.devices)
    for offer in offers:
        provider = cache.providers.get(offer.id)
        if (
            not provider
            or offer.inventories.keys() - provider.inventories
            or set(offer.traits) - provider.traits.keys()
        ):
            return True
    # Pool traits are not compared: agents may disagree on them, and would overwrite each other with every report.
    pools = ((cache.pools.get(cache.provider_ids.get(each.name, "")), each) for each in spec.pools)
    return any(
        pool and each.inventories and pool.inventories.keys().isdisjoint(each.inventories) for pool, each in pools
    )


def describe_node(cache: Cache, spec: NodeSpec, now: float) -> bool:
    """Make a node's providers match its spec. False if a removed device had to stay, because it is claimed."""
    root = cache.providers[spec.id]
    mounted = [_report_pool(cache, pool, now) for pool in spec.pools]
    root = replace(root, name=spec.name, aggregates=_merged(root.aggregates, mounted))
    store_provider(cache, _described(cache, root, spec.inventories, spec.traits), now)
    _free_names(cache, spec, now)
    listed = {spec.id}
    for device in spec.devices:
        parent = cache.providers.get(device.parent or spec.id)
        child = cache.providers.get(device.id) or Provider(device.id, device.name, spec.id, spec.id)
        if not parent or parent.root != spec.id or child.root != spec.id or not child.parent:
            raise Conflict(f"the device {quoted(device.name)} is not within its node's tree")
        child = replace(child, name=device.name, cell=device.cell, address=device.address)
        if child.id not in cache.providers or parent.id in listed:  # any other new parent could close a loop
            child = replace(child, parent=parent.id)
        if parent.id in listed:
            listed.add(child.id)
        store_provider(cache, _described(cache, child, device.inventories, device.traits), now)
    return _retire_devices(cache, spec, now)


def _register(cache: Cache, registration: Registration, applicant: Applicant, now: float) -> Grant:
    known = last_epoch(cache, applicant.id)
    if known > applicant.after:
        return Grant(applicant.id, known, granted=False)
    try:
        node = open_epoch(cache, applicant, registration.agent, applicant.after + 1, registration.interval_s, now)
    except Conflict as error:
        return Grant(applicant.id, known, granted=False, refusal=error.message)
    return Grant(node.id, node.epoch, granted=True, returning=node.returning, journal=node.journal)


def _seed(cache: Cache, seeds: Seeds, now: float) -> None:
    for spec in seeds.aggregates:
        key = derive_id("aggregate", spec.name)
        if key not in cache.aggregates and not cache.aggregate_named(spec.name):
            cache.put(Aggregate(key, spec.name, spec.zone, spec.metadata))
    for pool in seeds.pools:
        key = derive_id("pool", pool.name)
        if key not in cache.providers and pool.name not in cache.provider_ids:
            declare_names(cache, pool.inventories, pool.traits)
            provider = Provider(
                key,
                pool.name,
                key,
                inventories={name: replace(each, writer=Writer.API) for name, each in pool.inventories.items()},
                traits=dict.fromkeys((SHARING_TRAIT, *pool.traits), Writer.API),
                aggregates={_aggregate_id(cache, name): Writer.API for name in pool.aggregates},
                writer=Writer.API,
            )
            store_provider(cache, provider, now)


def _aggregate_id(cache: Cache, name: str) -> str:
    key = derive_id("aggregate", name)
    aggregate = cache.aggregates.get(key) or cache.aggregate_named(name) or Aggregate(key, name)
    cache.put(aggregate)
    return aggregate.id


def _report_pool(cache: Cache, spec: PoolSpec, now: float) -> str:
    """Store a pool that an agent reports. Returns the aggregate that joins the pool to the nodes that mount it."""
    key = cache.provider_ids.get(spec.name) or derive_id("pool", spec.name)
    pool = cache.providers.get(key)
    if pool and not pool.is_pool:
        raise Conflict(f"{quoted(spec.name)} is the name of a provider that is not a pool")
    mounts = derive_id("mounts", key)
    pool = pool or Provider(key, spec.name, key)
    pool = replace(pool, aggregates=pool.aggregates | {mounts: Writer.AGENT})
    store_provider(cache, _described(cache, pool, spec.inventories, (SHARING_TRAIT, *spec.traits)), now)
    return mounts


def _free_names(cache: Cache, spec: NodeSpec, now: float) -> None:
    """Rename the node's devices whose names now belong to others of its devices, as when a device gets a new id."""
    for device in spec.devices:
        owner = cache.providers.get(cache.provider_ids.get(device.name, device.id))
        if owner and owner.id != device.id and owner.parent and (owner.root, owner.writer) == (spec.id, Writer.AGENT):
            store_provider(cache, replace(owner, name=f"{owner.name[:200]}_{owner.id}"), now)


def _retire_devices(cache: Cache, spec: NodeSpec, now: float) -> bool:
    present = {spec.id, *(device.id for device in spec.devices)}
    missing = [p for p in cache.trees.members(spec.id) if p.writer is Writer.AGENT and p.id not in present]
    complete = True
    for device in reversed(missing):
        if device.id in cache.used or any(p.parent == device.id for p in cache.trees.members(spec.id)):
            store_provider(cache, _described(cache, device, {}, ()), now)
            complete = False
        else:
            cache.remove(device)
    return complete


def _described(
    cache: Cache, provider: Provider, inventories: Mapping[str, Inventory], traits: Iterable[str]
) -> Provider:
    declare_names(cache, inventories, traits)
    own = {name: replace(inventory, writer=Writer.AGENT) for name, inventory in inventories.items()}
    others = {name: inventory for name, inventory in provider.inventories.items() if inventory.writer is Writer.API}
    return replace(provider, inventories=own | others, traits=_merged(provider.traits, traits))


def _merged(present: Mapping[K, Writer], own: Iterable[K]) -> dict[K, Writer]:
    return dict.fromkeys(own, Writer.AGENT) | {key: who for key, who in present.items() if who is Writer.API}
