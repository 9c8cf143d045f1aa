"""Changes inventories and the allocations on them in one step."""

from typing import Annotated

from msgspec import Meta

from roost.common.errors import InvalidInput
from roost.common.http.routing import Routes
from roost.sched.api import codes, lookups
from roost.sched.api.allocations import Written, parse_consumers
from roost.sched.api.call import ADMINS, DONE, Call, Reply
from roost.sched.api.fields import MAX_ITEMS, Body, by_uuid
from roost.sched.api.inventories import Inventories, set_inventories
from roost.sched.claims.consumers import set_allocations
from roost.sched.ledger.cache import Cache

ROUTES = Routes()


class _Reshape(Body, frozen=True):
    inventories: Annotated[dict[str, Inventories], Meta(min_length=1, max_length=MAX_ITEMS)]
    allocations: dict[str, Written]


@ROUTES.on("POST", "/reshaper", ADMINS, since=30)
def reshape(call: Call) -> Reply:
    body = call.body(_Reshape)
    given = by_uuid(body.inventories, "a provider in inventories")
    inventories = {key: each.parse(call.version) for key, each in given.items()}
    wanted = parse_consumers(body.allocations, call.version)

    def change(cache: Cache) -> None:
        for key, each in given.items():
            if key not in cache.providers:
                raise InvalidInput(f"there is no resource provider {key}", placement_code=codes.PROVIDER_NOT_FOUND)
            lookups.find_provider(cache, key, each.resource_provider_generation)
        # The provider has both its old and its new inventories while the allocations move.
        for key, new in inventories.items():
            if new:
                set_inventories(cache, cache.providers[key], cache.providers[key].inventories | new, call.now)
        set_allocations(cache, wanted, call.now, reshaping=True)
        for key, new in inventories.items():
            set_inventories(cache, cache.providers[key], new, call.now)

    call.write(change)
    return DONE
