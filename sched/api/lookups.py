"""Look-ups and checks on the cache that several API modules share."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager

from roost.common.errors import Conflict, NotFound, quoted
from roost.common.resources import Writer
from roost.common.shape import Need
from roost.sched.api import codes
from roost.sched.api.call import Call
from roost.sched.api.fields import as_uuid
from roost.sched.fleet.change_guard import guard_placements
from roost.sched.fleet.nodes import has_agent
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider


def find_provider(cache: Cache, key: str, generation: int | None = None) -> Provider:
    """Find a provider. A writer passes the `generation` that it read, and gets `Conflict` if that is out of date."""
    provider = cache.providers.get(key) or cache.providers.get(as_uuid(key) or "")
    if provider is None:
        # neutron-lib looks for the words before the id.
        raise NotFound(f"No resource provider with uuid {quoted(key)} is in the ledger")
    if generation not in (None, provider.generation):
        raise Conflict(
            f"{provider.name} is at generation {provider.generation}, not {generation}: read it again",
            placement_code=codes.CONCURRENT_UPDATE,
        )
    return provider


def guard_agent_claims(cache: Cache, call: Call, provider: Provider) -> AbstractContextManager[None]:
    """Refuse a provider change that breaks agents' claims. Consumers written through the API are not protected."""
    roots = {provider.root}
    for pool in cache.trees.members(provider.root):
        if pool.is_pool and pool.id in cache.used:
            roots.update(member.root for key in pool.aggregates for member in cache.in_aggregate.members(key))
    served = [root for root in roots if has_agent(cache, root)]
    return guard_placements(cache, call.shared.scheduler.policy, served, [Writer.AGENT])


def owned_by_agent(what: str) -> Conflict:
    return Conflict(f"{what} is reported by an agent, so it cannot be changed through this API")


def replaced(present: Mapping[str, Writer], wanted: Iterable[str], what: str, provider: Provider) -> dict[str, Writer]:
    """A provider's new traits or aggregates. Those that its agent reports must be included, and stay the agent's."""
    members = {key: present.get(key, Writer.API) for key in wanted}
    for key, writer in present.items():
        if writer is Writer.AGENT and key not in members:
            raise owned_by_agent(f"the {what} {key} of {provider.name}")
    return members


def names_in(need: Need) -> frozenset[str]:
    return need.none_of.union(*need.any_of)
