"""The aggregates of each provider."""

from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from roost.common.errors import InvalidInput
from roost.common.http.routing import Routes
from roost.sched.api import lookups
from roost.sched.api.call import ADMINS, READERS, Call, Reply
from roost.sched.api.fields import MAX_ITEMS, Body, check_uuid
from roost.sched.fleet.aggregates import check_one_zone
from roost.sched.fleet.nodes import has_agent
from roost.sched.fleet.providers import store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider

ROUTES = Routes()

_PATH = "/resource_providers/{uuid}/aggregates"
_Ids: Any = Annotated[list[str], Meta(max_length=MAX_ITEMS)]


class _Aggregates(Body, frozen=True):
    aggregates: Annotated[list[str], Meta(max_length=MAX_ITEMS)]
    resource_provider_generation: int


@ROUTES.on("GET", _PATH, READERS, since=1)
def list_aggregates(call: Call, uuid: str) -> Reply:
    return _show(call.read(lambda cache: lookups.find_provider(cache, uuid)), call.version)


@ROUTES.on("PUT", _PATH, ADMINS, since=1)
def replace_aggregates(call: Call, uuid: str) -> Reply:
    """Before 1.19 the body is the bare list, and the generation is neither checked nor raised."""
    call.read(lambda cache: lookups.find_provider(cache, uuid))  # a 404 takes precedence over an invalid body
    body = call.body(_Aggregates) if call.version >= 19 else None
    ids = [check_uuid(each, "an aggregate") for each in (body.aggregates if body else call.body(_Ids))]
    if len(set(ids)) < len(ids):
        raise InvalidInput("the list has the same aggregate twice")

    def store(cache: Cache) -> Provider:
        provider = lookups.find_provider(cache, uuid, body.resource_provider_generation if body else None)
        changed = replace(provider, aggregates=lookups.replaced(provider.aggregates, ids, "aggregate", provider))
        with lookups.guard_agent_claims(cache, call, provider):
            if body:
                store_next_generation(cache, changed, call.now)
            else:
                cache.put(changed)
            if has_agent(cache, provider.id):
                check_one_zone(cache, [changed])
        return cache.providers[provider.id]

    return _show(call.write(store), call.version)


def _show(provider: Provider, version: int) -> Reply:
    generation = {"resource_provider_generation": provider.generation} if version >= 19 else {}
    return Reply({"aggregates": list(provider.aggregates), **generation})
