"""Resource providers and their trees."""

import uuid as uuids
from collections.abc import Collection
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.errors import Conflict, InvalidInput
from roost.common.http.routing import Routes
from roost.common.resources import Amounts, Writer
from roost.common.wire import Name
from roost.sched.api import codes, lookups
from roost.sched.api.call import ADMINS, DONE, READERS, Call, Reply
from roost.sched.api.fields import Body, check_since, check_uuid
from roost.sched.claims.consumers import with_allocations
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.fleet.nodes import forget_node
from roost.sched.fleet.providers import check_classes, check_traits
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider

ROUTES = Routes()

MAX_NAME = 200
MAX_DEPTH = 32
MAX_TREE = 2000
"""The most providers in one tree."""

_LINKS = {"inventories": 0, "usages": 0, "aggregates": 1, "traits": 6, "allocations": 11}


class _Change(Body, frozen=True):
    name: Name
    parent_provider_uuid: str | UnsetType | None = UNSET


class _New(_Change, frozen=True):
    uuid: str | UnsetType = UNSET


@ROUTES.on("GET", "/resource_providers", READERS)
def list_providers(call: Call) -> Reply:
    query = call.query(name=0, uuid=0, member_of=3, resources=4, in_tree=14, required=18)
    name, key, in_tree = query.get("name"), query.uuid("uuid"), query.uuid("in_tree")
    aggregates, traits, amounts = query.aggregates("member_of"), query.traits("required"), query.amounts("resources")

    def narrow(cache: Cache) -> list[Provider]:
        check_traits(cache, lookups.names_in(traits))
        check_classes(cache, amounts)
        only = key or (name and cache.provider_ids.get(name, "none"))
        if in_tree:
            # Cyborg deletes a subtree in the reverse of this order.
            tree = _parents_first(cache, cache.providers[in_tree].root) if in_tree in cache.providers else []
            return [provider for provider in tree if not only or provider.id == only]
        return list(filter(None, [cache.providers.get(only)]) if only else cache.providers.values())

    found = call.read(narrow)
    if name or traits or aggregates:
        found = [
            provider
            for provider in found
            if provider.name == (name or provider.name)
            and traits.met_by(provider.traits)
            and aggregates.met_by(provider.aggregates)
        ]
    if amounts:
        found = [provider for some in chunks(found) for provider in _with_room(call, some, amounts)]
    shown = call.in_pieces(found, lambda some: [_show(provider, call.version) for provider in some])
    return Reply({"resource_providers": shown}, modified=max((provider.updated_at for provider in found), default=0))


@ROUTES.on("POST", "/resource_providers", ADMINS)
def create_provider(call: Call) -> Reply:
    body = call.body(_New)
    parent = _parse(body, call.version) or None
    key = str(uuids.uuid4()) if body.uuid is UNSET else check_uuid(body.uuid, "uuid")
    provider = call.write(lambda cache: _create(cache, key, body.name, parent, call.now))
    headers = {"Location": f"/resource_providers/{key}"}
    if call.version < 20:
        return Reply(status=201, headers=headers)
    return Reply(_show(provider, call.version), headers=headers)


@ROUTES.on("GET", "/resource_providers/{uuid}", READERS)
def show_provider(call: Call, uuid: str) -> Reply:
    provider = call.read(lambda cache: lookups.find_provider(cache, uuid))
    return Reply(_show(provider, call.version), modified=provider.updated_at)


@ROUTES.on("PUT", "/resource_providers/{uuid}", ADMINS)
def update_provider(call: Call, uuid: str) -> Reply:
    body = call.body(_Change)
    parent = _parse(body, call.version)

    def update(cache: Cache) -> Provider:
        provider = lookups.find_provider(cache, uuid)
        moves = parent is not UNSET and parent != provider.parent
        if provider.writer is Writer.AGENT and (moves or body.name != provider.name):
            raise lookups.owned_by_agent(f"the resource provider {provider.name}")
        if moves and provider.parent and call.version < 37:
            # Neutron looks for the words up to the colon.
            raise InvalidInput(
                "re-parenting a provider is not currently allowed: "
                f"{provider.name} has a parent, and changing that needs microversion 1.37"
            )
        with lookups.guard_agent_claims(cache, call, provider):
            if moves:
                _move(cache, provider, parent or None)
            _check_name(cache, provider.id, body.name)
            cache.put(replace(cache.providers[provider.id], name=body.name, updated_at=call.now))
        return cache.providers[provider.id]

    return Reply(_show(call.write(update), call.version))


@ROUTES.on("DELETE", "/resource_providers/{uuid}", ADMINS)
def delete_provider(call: Call, uuid: str) -> Reply:
    call.write(lambda cache: _delete(cache, lookups.find_provider(cache, uuid)))
    return DONE


def _parse(body: _Change, version: int) -> str | UnsetType | None:
    """Validate the body, and return the parent's UUID."""
    check_since(body, version, parent_provider_uuid=14)
    if len(body.name) > MAX_NAME:
        raise InvalidInput(f"a resource provider's name may have at most {MAX_NAME} characters")
    parent = body.parent_provider_uuid
    return check_uuid(parent, "parent_provider_uuid") if isinstance(parent, str) else parent


def _show(provider: Provider, version: int) -> dict[str, Any]:
    path = f"/resource_providers/{provider.id}"
    links = [{"rel": part, "href": f"{path}/{part}"} for part, since in _LINKS.items() if version >= since]
    shown = {
        "uuid": provider.id,
        "name": provider.name,
        "generation": provider.generation,
        "links": [{"rel": "self", "href": path}, *links],
    }
    if version >= 14:
        return shown | {"parent_provider_uuid": provider.parent, "root_provider_uuid": provider.root}
    return shown


def _with_room(call: Call, providers: Collection[Provider], amounts: Amounts) -> list[Provider]:
    def has_room(cache: Cache, provider: Provider) -> bool:
        return all(cache.free(provider, n) >= a and provider.inventories[n].allows(a) for n, a in amounts.items())

    return call.read(lambda cache: [provider for provider in providers if has_room(cache, provider)])


def _create(cache: Cache, key: str, name: str, parent: str | None, now: float) -> Provider:
    _check_name(cache, "", name)
    if key in cache.providers:
        raise Conflict(f"{cache.providers[key].name} already has the uuid {key}", placement_code=codes.DUPLICATE_NAME)
    root = _root_under(cache, parent, size=1, height=1) if parent else key
    provider = Provider(key, name, root, parent, writer=Writer.API, updated_at=now)
    cache.put(provider)
    return provider


def _check_name(cache: Cache, key: str, name: str) -> None:
    if (owner := cache.provider_ids.get(name, key)) != key:
        # Nova's report client looks for the words up to the colon.
        raise Conflict(
            f"Conflicting resource provider name: {name} belongs to {owner}", placement_code=codes.DUPLICATE_NAME
        )


def _root_under(cache: Cache, parent: str, size: int, height: int) -> str:
    """The root of the tree that a subtree would join below `parent`, if that is within the limits."""
    above = cache.providers.get(parent)
    if above is None:
        raise InvalidInput(f"there is no resource provider {parent} to be the parent")
    if len(cache.trees[above.root]) + size > MAX_TREE:
        raise InvalidInput(f"a tree may have at most {MAX_TREE} resource providers")
    depth = 1
    while above.parent:
        above, depth = cache.providers[above.parent], depth + 1
    if depth + height > MAX_DEPTH:
        raise InvalidInput(f"a tree may have at most {MAX_DEPTH} levels")
    return above.id


def _levels(tree: Collection[Provider], top: Provider) -> list[list[Provider]]:
    levels = [[top]]
    while True:
        parents = {provider.id for provider in levels[-1]}
        if not (children := [provider for provider in tree if provider.parent in parents]):
            return levels
        levels.append(children)


def _parents_first(cache: Cache, root: str) -> list[Provider]:
    return [provider for level in _levels(cache.trees.members(root), cache.providers[root]) for provider in level]


def _move(cache: Cache, provider: Provider, parent: str | None) -> None:
    levels = _levels(cache.trees.members(provider.root), provider)
    moving = {each.id: each for level in levels for each in level}
    if parent in moving:
        raise InvalidInput(f"{provider.name} cannot be placed below itself")
    records = [r for r in cache.on_node.members(provider.root) if not moving.keys().isdisjoint(r.claim.allocations)]
    if Writer.AGENT in {each.writer for each in moving.values()} | {record.writer for record in records}:
        raise lookups.owned_by_agent(f"a provider or a claim at or below {provider.name}")
    stays = parent in cache.trees[provider.root]
    root = _root_under(cache, parent, 0 if stays else len(moving), len(levels)) if parent else provider.id
    forget_node(cache, provider.id)
    for each in moving.values():
        cache.put(replace(each, root=root, parent=parent if each is provider else each.parent))
    for record in records:
        claim = with_allocations(cache, record.claim, record.claim.allocations)
        advance(cache, ClaimEvent.AMEND, replace(record, claim=claim))


def _delete(cache: Cache, provider: Provider) -> None:
    if provider.writer is Writer.AGENT:
        raise lookups.owned_by_agent(f"the resource provider {provider.name}")
    if any(each.parent == provider.id for each in cache.trees.members(provider.root)):
        raise Conflict(f"{provider.name} has children: delete them first", placement_code=codes.PROVIDER_IS_PARENT)
    if provider.id in cache.used:
        raise Conflict(f"{provider.name} has allocations: delete them first", placement_code=codes.PROVIDER_IN_USE)
    if Writer.AGENT in provider.aggregates.values():
        raise lookups.owned_by_agent(f"the pool {provider.name}")
    forget_node(cache, provider.id)
    cache.remove(provider)
