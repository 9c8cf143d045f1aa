"""Aggregates: named sets of nodes and pools, with a zone and metadata. A node is in at most one zone."""

import heapq
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from roost.common.aggregates import AggregateChange, AggregateView, NewAggregate
from roost.common.errors import Conflict, InvalidInput, NotFound, did_you_mean, quoted
from roost.common.names import check_trait, derive_id
from roost.common.requests import MAX_KEYS
from roost.common.resources import Writer
from roost.common.shape.values import number_in
from roost.sched.decision.ignored_metadata import ignored_metadata
from roost.sched.decision.policy import Policy
from roost.sched.filters.metadata import NOVA_PREFIX, ZONE_KEY
from roost.sched.fleet.change_guard import guard_placements
from roost.sched.fleet.providers import store_provider
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Aggregate, Provider


def find_aggregate(cache: Cache, name_or_id: str) -> Aggregate:
    if aggregate := cache.aggregates.get(name_or_id) or cache.aggregate_named(name_or_id):
        return aggregate
    names = (each.name for each in cache.aggregates.values())
    hint = did_you_mean(name_or_id, names) or "; `roost aggregate list` shows them"
    raise NotFound(f"there is no aggregate {quoted(name_or_id)}{hint}")


def page_of_aggregates(cache: Cache, marker: str, limit: int) -> list[Aggregate]:
    return [cache.aggregates[key] for key in heapq.nsmallest(limit, (key for key in cache.aggregates if key > marker))]


def aggregate_view(cache: Cache, policy: Policy, aggregate: Aggregate) -> AggregateView:
    members = cache.in_aggregate.members(aggregate.id)
    nodes = sorted(member.name for member in members if _is_node(cache, member))
    pools = sorted(member.name for member in members if member.is_pool)
    # Nova's aggregates are read by the filters of nova.conf.
    ignored = [] if aggregate.name.startswith(NOVA_PREFIX) else ignored_metadata(policy, aggregate.metadata)
    return AggregateView(aggregate.id, aggregate.name, aggregate.zone, aggregate.metadata, nodes, pools, ignored)


def create_aggregate(cache: Cache, new: NewAggregate, request_id: str) -> Aggregate:
    _check_name_is_free(cache, new.name)
    key = derive_id("aggregate", new.name)
    if key in cache.aggregates:  # an aggregate that was created with this name has been renamed
        key = derive_id("aggregate", new.name, request_id, str(len(cache.aggregates)))
    aggregate = _changed(Aggregate(key, new.name), new.zone, new.metadata)
    cache.put(aggregate)
    check_one_zone(cache, cache.in_aggregate.members(key))
    return aggregate


def change_aggregate(cache: Cache, policy: Policy, name_or_id: str, change: AggregateChange) -> Aggregate:
    old = find_aggregate(cache, name_or_id)
    if change.name and change.name != old.name:
        _check_name_is_free(cache, change.name)
    new = _changed(replace(old, name=change.name or old.name), change.zone, change.metadata)
    members = cache.in_aggregate.members(old.id)
    with guard_placements(cache, policy, {member.root for member in members}):
        cache.put(new)
        if new.zone != old.zone:
            check_one_zone(cache, members)
    return new


def delete_aggregate(cache: Cache, name_or_id: str) -> None:
    aggregate = find_aggregate(cache, name_or_id)
    if names := sorted(member.name for member in cache.in_aggregate.members(aggregate.id)):
        rest = f" and {len(names) - 5} more" if len(names) > 5 else ""
        raise Conflict(f"{aggregate.name} still has members; first remove {', '.join(names[:5])}{rest}")
    cache.remove(aggregate)


def add_members(cache: Cache, policy: Policy, name_or_id: str, names: Collection[str], now: float) -> Aggregate:
    """Add all the members or none. An existing member is left as it is."""
    aggregate, members = find_aggregate(cache, name_or_id), _find_members(cache, names)
    with guard_placements(cache, policy, {member.root for member in members}):
        for member in members:
            store_provider(cache, replace(member, aggregates={aggregate.id: Writer.API} | member.aggregates), now)
        if aggregate.zone:
            check_one_zone(cache, members)
    return aggregate


def remove_members(cache: Cache, policy: Policy, name_or_id: str, names: Collection[str], now: float) -> Aggregate:
    aggregate, members = find_aggregate(cache, name_or_id), _find_members(cache, names)
    affected = cache.in_aggregate.members(aggregate.id) if any(member.is_pool for member in members) else members
    with guard_placements(cache, policy, {member.root for member in affected}):
        for member in members:
            others = dict(member.aggregates)
            writer = others.pop(aggregate.id, None)
            if writer is None:
                raise NotFound(f"{member.name} is not in {aggregate.name}")
            if writer is Writer.AGENT:
                raise Conflict(f"an agent reports that {member.name} is in {aggregate.name}: change it there")
            store_provider(cache, replace(member, aggregates=others), now)
    return aggregate


def _is_node(cache: Cache, provider: Provider) -> bool:
    return not provider.is_pool or provider.id in cache.nodes


def _find_members(cache: Cache, names: Collection[str]) -> list[Provider]:
    found = {}
    for name in names:
        provider = cache.providers.get(name) or cache.providers.get(cache.provider_ids.get(name, ""))
        if provider is None:
            hint = did_you_mean(name, cache.provider_ids)
            raise NotFound(f"there is no node or pool {quoted(name)}{hint}")
        if provider.parent and not provider.is_pool:
            raise InvalidInput(f"{provider.name} is a device: name its node, {cache.providers[provider.root].name}")
        found[provider.id] = provider
    return list(found.values())


def _check_name_is_free(cache: Cache, name: str) -> None:
    if cache.aggregate_named(name):
        raise Conflict(f"an aggregate named {quoted(name)} exists")


def check_one_zone(cache: Cache, members: Collection[Provider]) -> None:
    """Raise `Conflict` if a node would be in two availability zones. A pool may serve several."""
    for member in members:
        if _is_node(cache, member) and (host := cache.hosts.by_id.get(member.id)):
            zones = {each.zone: each.name for each in host.aggregates if each.zone}
            if len(zones) > 1:
                both = " and ".join(f"{zone} (through {name})" for zone, name in sorted(zones.items()))
                raise Conflict(f"{member.name} would be in two zones: {both}")


def _changed(aggregate: Aggregate, zone: str | None, changes: Mapping[str, str | None]) -> Aggregate:
    if zone is not None and changes.get(ZONE_KEY, zone) != zone:
        raise InvalidInput(f"the zone is {quoted(zone)}, but {ZONE_KEY} is {quoted(changes[ZONE_KEY])}")
    present = aggregate.metadata | ({ZONE_KEY: aggregate.zone} if aggregate.zone else {})
    for key, value in {**changes, **({} if zone is None else {ZONE_KEY: zone})}.items():
        if value is not None:
            _check_metadata(key, value)
            present[key] = value
        elif present.pop(key, None) is None:
            raise NotFound(f"{aggregate.name} has no {quoted(key)}{did_you_mean(key, present)}")
    zone = present.pop(ZONE_KEY, None)
    if len(present) > MAX_KEYS:
        raise InvalidInput(f"an aggregate may have at most {MAX_KEYS} keys")
    return replace(aggregate, zone=zone and zone.strip(), metadata=present)


def _check_metadata(key: str, value: str) -> None:
    """Check the keys that filters and weighers read, so that a typo fails now and not in a later decision."""
    if key == ZONE_KEY and (not value.strip() or ":" in value):
        raise InvalidInput(f"a zone's name is not empty and has no colon, unlike {quoted(value)}")
    if key.startswith("trait:"):
        check_trait(key.removeprefix("trait:"))
    is_numeric = key.endswith("_weight_multiplier") or key in ("max_io_ops_per_host", "max_instances_per_host")
    if is_numeric and number_in(value) is None:
        raise InvalidInput(f"{key} must be a number, not {quoted(value)}")
