"""Allocations, by consumer and by provider."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType

from roost.common.claims import Allocations, add_usage
from roost.common.errors import Forbidden, InvalidInput, NotFound, quoted
from roost.common.http.routing import Routes
from roost.common.wire import Name
from roost.sched.api import consumers, lookups
from roost.sched.api.call import ADMINS, DONE, EVERYONE, READERS, Call, Reply
from roost.sched.api.consumers import Consumer
from roost.sched.api.fields import MAX_ITEMS, Body, Symbol, as_uuid, by_uuid, check_since, check_uuid
from roost.sched.claims.consumers import NOBODY, AllocationWrite, find_writable, set_allocations
from roost.sched.claims.lifecycle import ClaimEvent, advance
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import ClaimRecord, Provider

ROUTES = Routes()

MAX_CONSUMERS = 2000
"""The most consumers in one request."""
CONSUMER_TYPE = re.compile(r"[A-Z0-9_]{1,255}")

# An amount past any max_unit is a conflict, as in Placement, and so never reaches the ledger.
_Amounts = Annotated[dict[Symbol, Annotated[int, Meta(ge=1)]], Meta(min_length=1, max_length=MAX_ITEMS)]
_Mappings = Annotated[dict[str, Annotated[list[str], Meta(min_length=1)]], Meta(min_length=1)]


class _Share(Body, frozen=True):
    resources: _Amounts
    generation: int = 0
    """Ignored. It is accepted because clients send back what they read."""


class Written(Body, frozen=True):
    allocations: Annotated[dict[str, _Share], Meta(max_length=MAX_ITEMS)]
    project_id: Name
    user_id: Name
    consumer_generation: int | UnsetType | None = UNSET
    mappings: _Mappings | UnsetType = UNSET
    consumer_type: str | UnsetType = UNSET

    def parse(self, version: int) -> AllocationWrite:
        check_since(self, version, mappings=34)
        check_since(self, version, required=True, consumer_generation=28, consumer_type=38)
        for providers in (self.mappings or {}).values():
            for each in providers:
                check_uuid(each, "a provider in mappings")
        if self.consumer_type is not UNSET and not CONSUMER_TYPE.fullmatch(self.consumer_type):
            raise InvalidInput(f"consumer_type must be of A-Z, 0-9 and _, unlike {quoted(self.consumer_type)}")
        shares = by_uuid(self.allocations, "a provider in allocations")
        allocations = {key: share.resources for key, share in shares.items()}
        return AllocationWrite(
            allocations, self.project_id, self.user_id, self.consumer_generation, self.consumer_type or ""
        )


class _Reference(Body, frozen=True):
    uuid: str


class _ListedShare(Body, frozen=True):
    resource_provider: _Reference
    resources: _Amounts


class _Listed(Body, frozen=True):
    """The form before 1.12."""

    allocations: Annotated[list[_ListedShare], Meta(max_length=MAX_ITEMS)]
    project_id: Name | UnsetType = UNSET
    user_id: Name | UnsetType = UNSET

    def parse(self, version: int) -> AllocationWrite:
        check_since(self, version, required=True, project_id=8, user_id=8)
        allocations = {check_uuid(each.resource_provider.uuid, "uuid"): each.resources for each in self.allocations}
        return AllocationWrite(allocations, self.project_id or NOBODY, self.user_id or NOBODY)


def parse_consumers(written: Mapping[str, Written], version: int) -> dict[str, AllocationWrite]:
    if len(written) > MAX_CONSUMERS:
        raise InvalidInput(f"one request may write at most {MAX_CONSUMERS} consumers")
    return {key: each.parse(version) for key, each in by_uuid(written, "a consumer").items()}


@ROUTES.on("POST", "/allocations", ADMINS, since=13)
def write_consumers(call: Call) -> Reply:
    if not (wanted := parse_consumers(call.body(dict[str, Written]), call.version)):
        raise InvalidInput("the body names no consumer")
    call.write(lambda cache: set_allocations(cache, wanted, call.now))
    return DONE


@ROUTES.on("GET", "/allocations/{uuid}", EVERYONE)
def show_consumer(call: Call, uuid: str) -> Reply:
    key = as_uuid(uuid)

    def find(cache: Cache) -> tuple[Consumer | None, dict[str, int]]:
        if not key or key not in cache.claims:
            return None, {}
        record = cache.claims[key]
        found = [each for each in consumers.as_consumers(consumers.overlapping(cache, record)) if each.id == key]
        providers = filter(None, map(cache.providers.get, record.claim.allocations))
        return (found[0] if found else None), {provider.id: provider.generation for provider in providers}

    consumer, generations = call.read(find)
    if consumer is None:
        return Reply({"allocations": {}})
    if call.caller.scope not in (None, consumer.project):
        raise Forbidden(f"the caller may see only the consumers of the project {call.caller.scope}")
    shares = {k: {"resources": a, "generation": generations.get(k, 0)} for k, a in consumer.allocations.items()}
    fields: list[tuple[int, str, Any]] = [
        (0, "allocations", shares),
        (12, "project_id", consumer.project),
        (12, "user_id", consumer.user),
        (28, "consumer_generation", consumer.generation),
        (38, "consumer_type", consumer.consumer_type),
    ]
    return Reply({name: value for since, name, value in fields if call.version >= since}, modified=consumer.updated_at)


@ROUTES.on("PUT", "/allocations/{uuid}", ADMINS)
def write_consumer(call: Call, uuid: str) -> Reply:
    wanted = (call.body(Written) if call.version >= 12 else call.body(_Listed)).parse(call.version)
    key = check_uuid(uuid, "the consumer")
    if not wanted.allocations and call.version < 28:
        raise InvalidInput("allocations may be empty from microversion 1.28 on; before that, use DELETE")
    call.write(lambda cache: set_allocations(cache, {key: wanted}, call.now))
    return DONE


@ROUTES.on("DELETE", "/allocations/{uuid}", ADMINS)
def delete_consumer(call: Call, uuid: str) -> Reply:
    def delete(cache: Cache) -> None:
        if not (record := find_writable(cache, as_uuid(uuid) or "")):
            raise NotFound(f"the consumer {quoted(uuid)} has no allocations")
        advance(cache, ClaimEvent.DEALLOCATE, record)

    call.write(delete)
    return DONE


@ROUTES.on("GET", "/resource_providers/{uuid}/allocations", READERS)
def list_provider_allocations(call: Call, uuid: str) -> Reply:
    provider, records = call.read(lambda cache: _with_claims(cache, lookups.find_provider(cache, uuid)))
    found = [
        consumer
        for consumer in consumers.all_as_consumers(
            record for record in records if provider.id in record.claim.allocations
        )
        if provider.id in consumer.allocations and call.caller.scope in (None, consumer.project)
    ]

    def share(consumer: Consumer) -> dict[str, Any]:
        generation = {"consumer_generation": consumer.generation} if call.version >= 28 else {}
        return {"resources": consumer.allocations[provider.id], **generation}

    shown = call.in_pieces(found, lambda some: {each.id: share(each) for each in some})
    return Reply({"allocations": shown, "resource_provider_generation": provider.generation})


def _with_claims(cache: Cache, provider: Provider) -> tuple[Provider, list[ClaimRecord]]:
    """The claims on the provider's node if they account for all its usage, as on most nodes; or else every claim."""
    if not provider.is_pool:
        near = [record for record in cache.on_node.members(provider.root) if provider.id in record.claim.allocations]
        counted: Allocations = {}
        for consumer in consumers.all_as_consumers(near):
            add_usage(counted, consumer.allocations, +1)
        if counted.get(provider.id) == cache.used.get(provider.id):
            return provider, near
    return provider, list(cache.claims.values())
