"""Operators' commands on shared pools. Inventory that an agent reports can be changed only by that agent."""

import heapq

from msgspec.structs import asdict, replace

from roost.common.aggregates import NewPool, PoolDetail, PoolSize, PoolView
from roost.common.errors import Conflict, InvalidInput, NotFound, did_you_mean, quoted
from roost.common.names import SHARING_TRAIT, derive_id
from roost.common.resources import Inventory, Writer
from roost.sched.fleet.aggregates import find_aggregate
from roost.sched.fleet.nodes import provider_view
from roost.sched.fleet.providers import declare_names, store_provider
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider


def find_pool(cache: Cache, name_or_id: str) -> Provider:
    if pool := cache.pools.get(name_or_id) or cache.pools.get(cache.provider_ids.get(name_or_id, "")):
        return pool
    names = (each.name for each in cache.pools.values())
    hint = did_you_mean(name_or_id, names) or "; `roost pool list` shows them"
    raise NotFound(f"there is no pool {quoted(name_or_id)}{hint}")


def page_of_pools(cache: Cache, marker: str, limit: int) -> list[Provider]:
    return [cache.pools[key] for key in heapq.nsmallest(limit, (key for key in cache.pools if key > marker))]


def pool_view(cache: Cache, pool: Provider) -> PoolView:
    return PoolView(**asdict(provider_view(cache, pool)), nodes=len(_users(cache, pool)))


def pool_detail(cache: Cache, pool: Provider) -> PoolDetail:
    names = sorted(cache.providers[root].name for root in _users(cache, pool))
    return PoolDetail(**asdict(pool_view(cache, pool)), inventories=pool.inventories, node_names=names)


def create_pool(cache: Cache, new: NewPool, now: float) -> Provider:
    key = derive_id("pool", new.name)
    if other := cache.providers.get(cache.provider_ids.get(new.name, key)):
        raise Conflict(f"the name {quoted(new.name)} is taken by the {'pool' if other.is_pool else 'node'} {other.id}")
    declare_names(cache, (), new.traits)
    traits = dict.fromkeys((SHARING_TRAIT, *new.traits), Writer.API)
    joined = {find_aggregate(cache, name).id: Writer.API for name in new.aggregates}
    return _sized(cache, Provider(key, new.name, key, traits=traits, aggregates=joined, writer=Writer.API), new, now)


def resize_pool(cache: Cache, name_or_id: str, size: PoolSize, now: float) -> Provider:
    return _sized(cache, find_pool(cache, name_or_id), size, now)


def delete_pool(cache: Cache, name_or_id: str) -> None:
    pool = find_pool(cache, name_or_id)
    if used := cache.used.get(pool.id):
        held = ", ".join(f"{amount} {name}" for name, amount in used.items())
        raise Conflict(f"instances hold {held} of {pool.name}: move or delete them first")
    if pool.id in cache.nodes or len(cache.trees[pool.root]) > 1:
        raise Conflict(f"{pool.name} is a node, or part of a tree of providers, so it goes only with that")
    for key in (key for key, writer in pool.aggregates.items() if writer is Writer.AGENT):
        for member in cache.in_aggregate.members(key):
            if member.id != pool.id:
                raise Conflict(f"the agent of {member.name} reports {pool.name}: take it out of its configuration")
    cache.remove(pool)


def _users(cache: Cache, pool: Provider) -> set[str]:
    roots = {member.root for key in pool.aggregates for member in cache.in_aggregate.members(key)} - {pool.root}
    return {root for root in roots if root in cache.nodes or root not in cache.pools}


def _sized(cache: Cache, pool: Provider, size: PoolSize, now: float) -> Provider:
    names = size.resources | size.reserved | size.ratios
    if not names:
        raise InvalidInput("give the pool an amount, such as --disk 10T")
    declare_names(cache, names, ())
    inventories = pool.inventories | {name: _inventory(cache, pool, name, size) for name in names}
    store_provider(cache, replace(pool, inventories=inventories), now)
    return cache.providers[pool.id]


def _inventory(cache: Cache, pool: Provider, name: str, size: PoolSize) -> Inventory:
    if name not in pool.inventories and name not in size.resources:
        raise InvalidInput(f"{pool.name} has no {name}: give its amount too")
    old = pool.inventories.get(name) or Inventory(0, writer=Writer.API)
    if old.writer is Writer.AGENT:
        raise Conflict(f"an agent reports the {name} of {pool.name}: change it there")
    new = replace(
        old,
        total=size.resources.get(name, old.total),
        reserved=size.reserved.get(name, old.reserved),
        allocation_ratio=size.ratios.get(name, old.allocation_ratio),
    )
    if new.reserved > new.total:
        raise InvalidInput(f"{new.reserved} {name} cannot be reserved out of {new.total}")
    used = cache.used.get(pool.id, {}).get(name, 0)
    if new.capacity < min(used, old.capacity):
        raise Conflict(f"instances hold {used} {name} of {pool.name}, which is more than {new.capacity}")
    return new
