"""Stores providers, and the custom names that they use. Only this module raises a provider's generation."""

from collections.abc import Iterable

from msgspec.structs import replace

from roost.common.errors import Conflict, InvalidInput, quoted
from roost.common.names import STANDARD_CLASSES, STANDARD_TRAITS, check_class, check_trait, is_custom
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import CustomClass, CustomTrait, Provider


def declare_names(cache: Cache, classes: Iterable[str], traits: Iterable[str]) -> None:
    """Check the names, and record the custom ones."""
    for name in classes:
        if is_custom(check_class(name)) and name not in cache.custom_classes:
            cache.put(CustomClass(name))
    for name in traits:
        if is_custom(check_trait(name)) and name not in cache.custom_traits:
            cache.put(CustomTrait(name))


def check_name_is_free(cache: Cache, key: str, name: str) -> None:
    if (owner := cache.provider_ids.get(name, key)) != key:
        raise Conflict(f"the name {quoted(name)} belongs to {owner}: remove that node, or give this one another name")


def store_provider(cache: Cache, provider: Provider, now: float) -> None:
    """If the provider has changed, store it in its next generation."""
    old = cache.providers.get(provider.id)
    if provider != old:
        check_name_is_free(cache, provider.id, provider.name)
        cache.put(replace(provider, generation=provider.generation + 1 if old else 0, updated_at=now))


def store_next_generation(cache: Cache, provider: Provider, now: float) -> Provider:
    """Store a provider and raise its generation, even if nothing else has changed."""
    provider = replace(provider, generation=provider.generation + 1, updated_at=now)
    cache.put(provider)
    return provider


def check_classes(cache: Cache, names: Iterable[str]) -> None:
    for name in names:
        if name not in STANDARD_CLASSES and name not in cache.custom_classes:
            raise InvalidInput(f"there is no resource class {quoted(name)}; PUT /resource_classes/CUSTOM_X makes one")


def check_traits(cache: Cache, names: Iterable[str]) -> None:
    for name in names:
        if name not in STANDARD_TRAITS and name not in cache.custom_traits:
            raise InvalidInput(f"there is no trait {quoted(name)}; PUT /traits/CUSTOM_X makes one")
