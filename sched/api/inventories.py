"""A provider's inventories."""

from collections.abc import Mapping
from typing import Annotated, Any

import falcon
from msgspec import Meta
from msgspec.structs import replace

from roost.common.errors import Conflict, InvalidInput, NotFound, quoted
from roost.common.http.routing import Routes
from roost.common.resources import Inventory, Unit, Writer
from roost.common.wire import MAX_AMOUNT, Amount
from roost.sched.api import codes, lookups
from roost.sched.api.call import ADMINS, DONE, READERS, Call, Reply
from roost.sched.api.classes import find_class
from roost.sched.api.fields import MAX_ITEMS, Body, Symbol
from roost.sched.fleet.providers import check_classes, store_next_generation
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Provider

ROUTES = Routes()

_ALL = "/resource_providers/{uuid}/inventories"
_ONE = _ALL + "/{name}"
_FIELDS = ("total", "reserved", "min_unit", "max_unit", "step_size", "allocation_ratio")


class _Figures(Body, frozen=True, kw_only=True):
    total: Unit
    reserved: Amount = 0
    min_unit: Unit = 1
    max_unit: Unit = MAX_AMOUNT
    step_size: Unit = 1
    allocation_ratio: Annotated[float, Meta(ge=0, le=3.40282e38)] = 1.0
    resource_provider_generation: int | None = None

    def parse(self, name: str, version: int) -> Inventory:
        inventory = Inventory(**{field: getattr(self, field) for field in _FIELDS}, writer=Writer.API)
        if self.reserved > self.total:
            raise InvalidInput(f"{quoted(name)} has {self.reserved} reserved, which is over its total of {self.total}")
        if version < 26 and not inventory.capacity:
            raise InvalidInput(f"{quoted(name)} would have no capacity, which needs microversion 1.26")
        return inventory


class _New(_Figures, frozen=True, kw_only=True):
    resource_class: Symbol


class _Change(_Figures, frozen=True, kw_only=True):
    resource_provider_generation: int


class Inventories(Body, frozen=True):
    resource_provider_generation: int
    inventories: Annotated[dict[Symbol, _Figures], Meta(max_length=MAX_ITEMS)]

    def parse(self, version: int) -> dict[str, Inventory]:
        return {name: figures.parse(name, version) for name, figures in self.inventories.items()}


def set_inventories(cache: Cache, provider: Provider, wanted: Mapping[str, Inventory], now: float) -> Provider:
    """Replace a provider's inventories. Those that its agent reports must be given unchanged, and stay the agent's."""
    check_classes(cache, wanted)
    if len(wanted) > MAX_ITEMS:
        raise InvalidInput(f"a resource provider may have at most {MAX_ITEMS} inventories")
    inventories = dict(wanted)
    for name, present in provider.inventories.items():
        if present.writer is Writer.AGENT:
            if name not in wanted or replace(wanted[name], writer=Writer.AGENT) != present:
                raise lookups.owned_by_agent(f"the {name} inventory of {provider.name}")
            inventories[name] = present
        elif name not in wanted and name in cache.used.get(provider.id, ()):
            raise Conflict(_in_use(provider, name), placement_code=codes.INVENTORY_IN_USE)
    return store_next_generation(cache, replace(provider, inventories=inventories), now)


@ROUTES.on("GET", _ALL, READERS)
def list_inventories(call: Call, uuid: str) -> Reply:
    return _show_all(call.read(lambda cache: lookups.find_provider(cache, uuid)))


@ROUTES.on("POST", _ALL, ADMINS)
def add_inventory(call: Call, uuid: str) -> Reply:
    body = call.body(_New)
    name = body.resource_class

    def add(cache: Cache) -> Provider:
        provider = lookups.find_provider(cache, uuid)
        added = {name: body.parse(name, call.version)}
        if name in provider.inventories:
            raise Conflict(f"{provider.name} already has a {name} inventory", placement_code=codes.CONCURRENT_UPDATE)
        return set_inventories(cache, provider, provider.inventories | added, call.now)

    provider = call.write(add)
    location = _ONE.format(uuid=provider.id, name=name)
    return _show_one(provider, name)._replace(status=201, headers={"Location": location})


@ROUTES.on("PUT", _ALL, ADMINS)
def replace_inventories(call: Call, uuid: str) -> Reply:
    body = call.body(Inventories)

    def store(cache: Cache) -> Provider:
        provider = lookups.find_provider(cache, uuid, body.resource_provider_generation)
        return set_inventories(cache, provider, body.parse(call.version), call.now)

    return _show_all(call.write(store))


@ROUTES.on("DELETE", _ALL, ADMINS)
def delete_inventories(call: Call, uuid: str) -> Reply:
    if call.version < 5:
        raise falcon.HTTPMethodNotAllowed(["GET", "POST", "PUT"], description="this needs microversion 1.5")
    call.write(lambda cache: set_inventories(cache, lookups.find_provider(cache, uuid), {}, call.now))
    return DONE


@ROUTES.on("GET", _ONE, READERS)
def show_inventory(call: Call, uuid: str, name: str) -> Reply:
    return _show_one(call.read(lambda cache: _having(cache, uuid, name)), name)


@ROUTES.on("PUT", _ONE, ADMINS)
def update_inventory(call: Call, uuid: str, name: str) -> Reply:
    body = call.body(_Change)

    def update(cache: Cache) -> Provider:
        provider = lookups.find_provider(cache, uuid, body.resource_provider_generation)
        changed = {name: body.parse(name, call.version)}
        find_class(cache, name)
        if name not in provider.inventories:
            raise InvalidInput(f"{provider.name} has no {name} inventory to change; POST adds one")
        return set_inventories(cache, provider, provider.inventories | changed, call.now)

    return _show_one(call.write(update), name)


@ROUTES.on("DELETE", _ONE, ADMINS)
def delete_inventory(call: Call, uuid: str, name: str) -> Reply:
    def delete(cache: Cache) -> None:
        provider = _having(cache, uuid, name)
        if provider.inventories[name].writer is Writer.API and name in cache.used.get(provider.id, ()):
            # Placement has this code here, and INVENTORY_IN_USE on the other paths.
            raise Conflict(_in_use(provider, name), placement_code=codes.CONCURRENT_UPDATE)
        set_inventories(cache, provider, {key: i for key, i in provider.inventories.items() if key != name}, call.now)

    call.write(delete)
    return DONE


def _having(cache: Cache, uuid: str, name: str) -> Provider:
    provider = lookups.find_provider(cache, uuid)
    if name not in provider.inventories:
        # neutron-lib looks for the words before the class.
        raise NotFound(f"No inventory of class {quoted(name)} is on {provider.name}")
    return provider


def _in_use(provider: Provider, name: str) -> str:
    return f"the {name} inventory of {provider.name} has allocations, so it has to stay"


def _figures(inventory: Inventory) -> dict[str, Any]:
    return {field: getattr(inventory, field) for field in _FIELDS}


def _show_one(provider: Provider, name: str) -> Reply:
    shown = _figures(provider.inventories[name]) | {"resource_provider_generation": provider.generation}
    return Reply(shown, modified=provider.updated_at)


def _show_all(provider: Provider) -> Reply:
    shown = {name: _figures(inventory) for name, inventory in provider.inventories.items()}
    body = {"resource_provider_generation": provider.generation, "inventories": shown}
    return Reply(body, modified=provider.updated_at)
