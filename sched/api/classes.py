"""Resource classes. The standard ones always exist, and are not stored."""

from collections.abc import Mapping
from typing import Any, TypeVar

import os_resource_classes
from msgspec.structs import replace

from roost.common.errors import Conflict, InvalidInput, NotFound, quoted
from roost.common.http.routing import Routes
from roost.common.names import STANDARD_CLASSES, is_custom
from roost.common.resources import Writer
from roost.sched.api import lookups
from roost.sched.api.call import ADMINS, DONE, READERS, Call, Reply
from roost.sched.api.fields import Body
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import CustomClass

V = TypeVar("V")

ROUTES = Routes()


class _Named(Body, frozen=True):
    name: str


def check_custom(name: str, what: str) -> str:
    if not is_custom(name):
        raise InvalidInput(f"a {what} of your own is CUSTOM_ and up to 248 of A-Z, 0-9 and _, unlike {quoted(name)}")
    return name


def find_class(cache: Cache, name: str) -> CustomClass | None:
    """None for a standard class."""
    if name not in STANDARD_CLASSES and name not in cache.custom_classes:
        raise NotFound(f"there is no resource class {quoted(name)}")
    return cache.custom_classes.get(name)


@ROUTES.on("GET", "/resource_classes", READERS, since=2)
def list_classes(call: Call) -> Reply:
    names = [*os_resource_classes.STANDARDS, *call.read(lambda cache: list(cache.custom_classes))]
    return Reply({"resource_classes": [_show(name) for name in names]})


@ROUTES.on("POST", "/resource_classes", ADMINS, since=2)
def create_class(call: Call) -> Reply:
    name = check_custom(call.body(_Named).name, "resource class")
    call.write(lambda cache: _create(cache, name, call.now))
    return Reply(status=201, headers={"Location": f"/resource_classes/{name}"})


@ROUTES.on("GET", "/resource_classes/{name}", READERS, since=2)
def show_class(call: Call, name: str) -> Reply:
    custom = call.read(lambda cache: find_class(cache, name))
    return Reply(_show(name), modified=custom.updated_at if custom else 0)


@ROUTES.on("PUT", "/resource_classes/{name}", ADMINS, since=2)
def put_class(call: Call, name: str) -> Reply:
    """Before 1.7, rename a class. From 1.7 on, create the class unless it exists."""
    if call.version < 7:
        new_name = check_custom(call.body(_Named).name, "resource class")
        call.write(lambda cache: _rename(cache, _custom(cache, name), new_name, call.now))
        return Reply(_show(new_name))
    check_custom(name, "resource class")

    def ensure(cache: Cache) -> int:
        if name in cache.custom_classes:
            return 204
        _create(cache, name, call.now)
        return 201

    return Reply(status=call.write(ensure), headers={"Location": f"/resource_classes/{name}"})


@ROUTES.on("DELETE", "/resource_classes/{name}", ADMINS, since=2)
def delete_class(call: Call, name: str) -> Reply:
    def delete(cache: Cache) -> None:
        custom = _custom(cache, name)
        if user := next((provider for provider in cache.providers.values() if name in provider.inventories), None):
            raise Conflict(f"{name} has to stay, because {user.name} has an inventory of it")
        cache.remove(custom)

    call.write(delete)
    return DONE


def _show(name: str) -> dict[str, Any]:
    return {"name": name, "links": [{"rel": "self", "href": f"/resource_classes/{name}"}]}


def _custom(cache: Cache, name: str) -> CustomClass:
    if custom := find_class(cache, name):
        return custom
    raise InvalidInput(f"{name} is a standard resource class, so it cannot be changed")


def _create(cache: Cache, name: str, now: float) -> None:
    if name in cache.custom_classes:
        raise Conflict(f"there is already a resource class {name}")
    cache.put(CustomClass(name, now))


def _rename(cache: Cache, old: CustomClass, name: str, now: float) -> None:
    def renamed(by_class: Mapping[str, V]) -> dict[str, V]:
        return {name if key == old.id else key: value for key, value in by_class.items()}

    cache.remove(old)
    _create(cache, name, now)
    providers = [provider for provider in cache.providers.values() if old.id in provider.inventories]
    in_use = any(old.id in cache.used.get(provider.id, ()) for provider in providers)
    records = [record for record in cache.claims.values() if old.id in record.claim.resources] if in_use else []
    if Writer.AGENT in {record.writer for record in records} | {p.inventories[old.id].writer for p in providers}:
        raise lookups.owned_by_agent(f"an inventory or a claim of {old.id}")
    for provider in providers:
        cache.put(replace(provider, inventories=renamed(provider.inventories)))
    for record in records:
        allocations = {key: renamed(amounts) for key, amounts in record.claim.allocations.items()}
        advance(cache, ClaimEvent.AMEND, replace(record, claim=replace(record.claim, allocations=allocations)))
