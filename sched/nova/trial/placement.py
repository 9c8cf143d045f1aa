"""Follows Placement over HTTP. After the first read it fetches the providers whose generation has moved."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from urllib.parse import quote

from msgspec.structs import replace
from oslo_config import cfg

from roost.common.claims import Allocations
from roost.common.errors import NotFound, Unavailable
from roost.common.resources import Amounts, Inventory, Writer
from roost.common.wire import Value
from roost.sched.ledger.records import Provider
from roost.sched.nova.services import OpenStackService

CALLERS = 4
SWEEP = 20
"""How many providers' allocations each read fetches again, since deleting one moves no generation."""

Usage = dict[str, Amounts]
"""What each consumer holds on one provider."""


class _Listed(Value, frozen=True):
    uuid: str
    name: str
    generation: int
    root_provider_uuid: str
    parent_provider_uuid: str | None = None


class _Allocation(Value, frozen=True):
    resources: Amounts


class _Answer(Value, frozen=True):
    """The reply to any of several requests. Each fills one field."""

    resource_providers: list[_Listed] | None = None
    inventories: dict[str, Inventory] = {}
    traits: list[str] = []
    aggregates: list[str] = []
    allocations: dict[str, _Allocation] = {}


class PlacementChanges(NamedTuple):
    providers: dict[str, Provider | None]
    """None stands for one that is gone."""
    usage: dict[str, Usage]


class PlacementFollower:
    """Only one thread may call `read`. The other methods are thread-safe."""

    def __init__(self, nova: cfg.ConfigOpts) -> None:
        self._placement = OpenStackService(nova, "placement", "placement", "1.28")
        self._listed: dict[str, _Listed] = {}
        self._swept_to = ""

    def root_of(self, provider: str) -> str | None:
        listed = self._listed.get(provider)
        return listed.root_provider_uuid if listed else None

    def allocations_of(self, consumer: str) -> Allocations:
        return _amounts(self._placement.get(f"/allocations/{quote(consumer, safe='')}", _Answer))

    def usage_of(self, provider: str) -> Usage:
        try:
            return _amounts(self._get(provider, "allocations"))
        except NotFound:
            return {}

    def read(self) -> PlacementChanges:
        if (found := self._placement.get("/resource_providers", _Answer).resource_providers) is None:
            raise Unavailable("the endpoint in Nova's [placement] does not speak Placement's protocol")
        listed = {each.uuid: each for each in found}
        changed = [each for each in found if self._listed.get(each.uuid) != each]
        swept = sorted(key for key in listed if key > self._swept_to)[:SWEEP]
        used = list({*swept, *(each.uuid for each in changed)})
        threads = ThreadPoolExecutor(CALLERS)
        try:
            providers = dict(
                zip((each.uuid for each in changed), threads.map(self._read_provider, changed), strict=True)
            )
            usage = dict(zip(used, threads.map(self.usage_of, used), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        gone = self._listed.keys() - listed.keys()
        self._listed, self._swept_to = listed, swept[-1] if len(swept) == SWEEP else ""
        return PlacementChanges(providers | dict.fromkeys(gone), usage | {key: {} for key in gone})

    def _read_provider(self, listed: _Listed) -> Provider | None:
        get, writer = functools.partial(self._get, listed.uuid), Writer.API
        try:
            inventories = {name: replace(each, writer=writer) for name, each in get("inventories").inventories.items()}
            traits = dict.fromkeys(get("traits").traits, writer)
            aggregates = dict.fromkeys(get("aggregates").aggregates, writer)
        except NotFound:
            return None  # it was deleted after it was listed
        family = listed.root_provider_uuid, listed.parent_provider_uuid
        return Provider(listed.uuid, listed.name, *family, listed.generation, inventories, traits, aggregates, writer)

    def _get(self, provider: str, part: str) -> _Answer:
        return self._placement.get(f"/resource_providers/{quote(provider, safe='')}/{part}", _Answer)


def _amounts(answer: _Answer) -> dict[str, Amounts]:
    return {key: held.resources for key, held in answer.allocations.items()}
