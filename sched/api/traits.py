"""Traits, and those of each provider. The standard ones always exist, and are not stored."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from roost.common.errors import Conflict, InvalidInput, NotFound, quoted
from roost.common.http.routing import Routes
from roost.common.names import STANDARD_TRAITS
from roost.sched.api import lookups
from roost.sched.api.call import ADMINS, DONE, READERS, Call, Reply
from roost.sched.api.classes import check_custom
from roost.sched.api.fields import MAX_ITEMS, Body, Symbol
from roost.sched.fleet.providers import check_traits, store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import CustomTrait, Provider

ROUTES = Routes()

_OF_PROVIDER = "/resource_providers/{uuid}/traits"


class _Traits(Body, frozen=True):
    traits: Annotated[list[Symbol], Meta(max_length=MAX_ITEMS)]
    resource_provider_generation: int


@ROUTES.on("GET", "/traits", READERS, since=6)
def list_traits(call: Call) -> Reply:
    query = call.query(name=6, associated=6)
    pattern, associated = query.get("name"), query.get("associated")
    names = sorted(STANDARD_TRAITS.union(call.read(lambda cache: list(cache.custom_traits))))
    if pattern is not None:
        how, colon, value = pattern.partition(":")
        if not colon or how not in ("in", "startswith"):
            raise InvalidInput(f"name must be like in:A,B or startswith:CUSTOM_, not {quoted(pattern)}")
        listed = set(value.split(","))
        names = [name for name in names if (name in listed if how == "in" else name.startswith(value))]
    if associated is not None:
        if associated.lower() not in ("true", "false"):
            raise InvalidInput(f"associated must be true or false, not {quoted(associated)}")
        providers = call.read(lambda cache: list(cache.providers.values()))
        in_use = {name for provider in providers for name in provider.traits}
        names = [name for name in names if (name in in_use) == (associated.lower() == "true")]
    return Reply({"traits": names})


@ROUTES.on("GET", "/traits/{name}", READERS, since=6)
def show_trait(call: Call, name: str) -> Reply:
    custom = call.read(lambda cache: _find(cache, name))
    return Reply(status=204, modified=(custom and custom.updated_at) or call.now)


@ROUTES.on("PUT", "/traits/{name}", ADMINS, since=6)
def put_trait(call: Call, name: str) -> Reply:
    check_custom(name, "trait")

    def ensure(cache: Cache) -> tuple[int, float]:
        if present := cache.custom_traits.get(name):
            return 204, present.updated_at or call.now
        cache.put(CustomTrait(name, call.now))
        return 201, call.now

    return Reply(None, *call.write(ensure), {"Location": f"/traits/{name}"})


@ROUTES.on("DELETE", "/traits/{name}", ADMINS, since=6)
def delete_trait(call: Call, name: str) -> Reply:
    def delete(cache: Cache) -> None:
        if not (custom := _find(cache, name)):
            raise InvalidInput(f"{name} is a standard trait, so it cannot be deleted")
        if user := next((provider for provider in cache.providers.values() if name in provider.traits), None):
            raise Conflict(f"{name} has to stay, because {user.name} has it")
        cache.remove(custom)

    call.write(delete)
    return DONE


@ROUTES.on("GET", _OF_PROVIDER, READERS, since=6)
def list_provider_traits(call: Call, uuid: str) -> Reply:
    return _show(call.read(lambda cache: lookups.find_provider(cache, uuid)))


@ROUTES.on("PUT", _OF_PROVIDER, ADMINS, since=6)
def replace_provider_traits(call: Call, uuid: str) -> Reply:
    body = call.body(_Traits)

    def store(cache: Cache) -> Provider:
        return _set(cache, lookups.find_provider(cache, uuid, body.resource_provider_generation), body.traits, call)

    return _show(call.write(store))


@ROUTES.on("DELETE", _OF_PROVIDER, ADMINS, since=6)
def delete_provider_traits(call: Call, uuid: str) -> Reply:
    call.write(lambda cache: _set(cache, lookups.find_provider(cache, uuid), (), call))
    return DONE


def _find(cache: Cache, name: str) -> CustomTrait | None:
    """None for a standard trait."""
    if name not in STANDARD_TRAITS and name not in cache.custom_traits:
        raise NotFound(f"there is no trait {quoted(name)}")
    return cache.custom_traits.get(name)


def _set(cache: Cache, provider: Provider, names: Sequence[str], call: Call) -> Provider:
    check_traits(cache, names)
    traits = lookups.replaced(provider.traits, names, "trait", provider)
    if traits == provider.traits:
        return provider
    changed = replace(provider, traits=traits)
    with (
        lookups.guard_agent_claims(cache, call, provider) if provider.is_pool and not changed.is_pool else nullcontext()
    ):
        return store_next_generation(cache, changed, call.now)


def _show(provider: Provider) -> Reply:
    body = {"traits": sorted(provider.traits), "resource_provider_generation": provider.generation}
    return Reply(body, modified=provider.updated_at)
