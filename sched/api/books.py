"""Look-ups and checks on the cache that several nouns share."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from msgspec.structs import replace

from roost.common.errors import Conflict, InvalidInput, NotFound, quoted
from roost.common.names import STANDARD_CLASSES, STANDARD_TRAITS
from roost.common.resources import Writer
from roost.common.shape import Need
from roost.sched.api import codes
from roost.sched.api.fields import as_uuid
from roost.sched.api.routing import Call
from roost.sched.cache import Cache
from roost.sched.drift import refusing_drift
from roost.sched.ledger.records import Provider


def find_provider(cache: Cache, key: str, generation: int | None = None) -> Provider:
    """With `generation`, the caller is about to write, and has to have seen the provider as it is."""
    provider = cache.providers.get(key) or cache.providers.get(as_uuid(key) or "")
    if provider is None:
        raise NotFound(f"there is no resource provider {quoted(key)}")
    if generation not in (None, provider.generation):
        raise Conflict(
            f"{provider.name} is at generation {provider.generation}, not {generation}: read it again",
            placement_code=codes.CONCURRENT_UPDATE,
        )
    return provider


def advance(cache: Cache, provider: Provider, now: float) -> Provider:
    """Store a provider as its next generation."""
    provider = replace(provider, generation=provider.generation + 1, updated_at=now)
    cache.put(provider)
    return provider


def sparing_instances(cache: Cache, call: Call, provider: Provider) -> AbstractContextManager[None]:
    """Refuses a change of the provider that harms what agents run. Other consumers are their writers' concern."""
    roots = {provider.root}
    for pool in cache.trees.members(provider.root):
        if pool.is_pool and pool.id in cache.used:
            roots.update(member.root for key in pool.aggregates for member in cache.in_aggregate.members(key))
    served = [root for root in roots if has_agent(cache, root)]
    return refusing_drift(cache, call.shared.core.policy, served, [Writer.AGENT])


def has_agent(cache: Cache, key: str) -> bool:
    return key in cache.nodes and bool(cache.nodes[key].agent)


def forget_node(cache: Cache, key: str) -> None:
    """A node with no agent goes once its provider is no root, or Nova no longer has it."""
    for records in (cache.nodes, cache.pulses):
        if key in records:
            cache.remove(records[key])


def agents_own(what: str) -> Conflict:
    return Conflict(f"{what} is reported by an agent, so it cannot be changed through this API")


def replaced(present: Mapping[str, Writer], wanted: Iterable[str], what: str, provider: Provider) -> dict[str, Writer]:
    """A provider's new traits or aggregates. Those of its agent have to be among them, and stay the agent's."""
    members = {key: present.get(key, Writer.API) for key in wanted}
    for key, writer in present.items():
        if writer is Writer.AGENT and key not in members:
            raise agents_own(f"the {what} {key} of {provider.name}")
    return members


def check_classes(cache: Cache, names: Iterable[str]) -> None:
    for name in names:
        if name not in STANDARD_CLASSES and name not in cache.custom_classes:
            raise InvalidInput(f"there is no resource class {quoted(name)}; PUT /resource_classes/CUSTOM_X makes one")


def check_traits(cache: Cache, names: Iterable[str]) -> None:
    for name in names:
        if name not in STANDARD_TRAITS and name not in cache.custom_traits:
            raise InvalidInput(f"there is no trait {quoted(name)}; PUT /traits/CUSTOM_X makes one")


def names_in(need: Need) -> frozenset[str]:
    return need.none_of.union(*need.any_of)
