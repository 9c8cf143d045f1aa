"""Reads the providers, consumers and custom names of a server that speaks Placement's protocol."""

from collections.abc import Collection
from functools import partial
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from roost.cli.placement.client import PlacementClient
from roost.cli.placement.progress import stage
from roost.common.errors import NotFound
from roost.common.resources import Amounts

MARK = "CUSTOM_ROOST_COPIED_"
"""The prefix of the traits in which a copy records what it left (see `marks`). They are never copied themselves."""
_InPath = Annotated[str, Meta(pattern=r"^[0-9A-Za-z_-]+\Z")]
"""An id or a name that goes into the paths of later requests."""


class RemoteInventory(Struct, frozen=True):
    total: int
    reserved: int
    min_unit: int
    max_unit: int
    step_size: int
    allocation_ratio: float


class RemoteProvider(Struct, frozen=True):
    uuid: _InPath
    name: str
    parent_provider_uuid: _InPath | None = None
    inventories: dict[str, RemoteInventory] = {}
    traits: frozenset[str] = frozenset()
    aggregates: frozenset[str] = frozenset()
    consumers: frozenset[str] = frozenset()

    @property
    def path(self) -> str:
        return f"/resource_providers/{self.uuid}"


class RemoteAllocation(Struct, frozen=True):
    resources: Amounts


class RemoteConsumer(Struct, frozen=True):
    allocations: dict[str, RemoteAllocation]
    project_id: str = ""
    user_id: str = ""
    consumer_generation: int | None = None
    consumer_type: str = "unknown"


class Content(NamedTuple):
    custom: set[str]
    """The paths of the resource classes and traits that are not standard."""
    providers: dict[str, RemoteProvider]
    consumers: dict[str, RemoteConsumer]


class _Class(Struct):
    name: _InPath


class _Answer(Struct):
    """The reply to any of several GET requests. Each reply fills one of these fields."""

    resource_providers: list[RemoteProvider] = []
    resource_classes: list[_Class] = []
    inventories: dict[str, RemoteInventory] = {}
    traits: frozenset[_InPath] = frozenset()
    aggregates: frozenset[str] = frozenset()
    allocations: dict[_InPath, Any] = {}
    usages: Amounts = {}


def read_content(client: PlacementClient) -> Content:
    listed = client.get("/resource_providers", _Answer).resource_providers
    found = stage(f"reading providers at {client.url}", partial(_read_provider, client), listed)
    providers = {provider.uuid: provider for provider in found if provider}
    keys = sorted({key for provider in providers.values() for key in provider.consumers})
    classes = [each.name for each in client.get("/resource_classes", _Answer).resource_classes]
    custom = {f"/resource_classes/{name}" for name in classes if name.startswith("CUSTOM_")}
    traits = client.get("/traits?name=startswith:CUSTOM_", _Answer).traits
    custom |= {f"/traits/{name}" for name in traits if not name.startswith(MARK)}
    return Content(custom, providers, _read_consumers(client, keys))


def read_marks(client: PlacementClient) -> frozenset[str]:
    return client.get(f"/traits?name=startswith:{MARK}", _Answer).traits


def read_consumer(client: PlacementClient, key: str) -> RemoteConsumer:
    return client.get(f"/allocations/{key}", RemoteConsumer)


def read_usage(client: PlacementClient, provider: RemoteProvider) -> Amounts | None:
    """The provider's non-zero usages, or None if there is no such provider."""
    try:
        return {name: used for name, used in client.get(f"{provider.path}/usages", _Answer).usages.items() if used}
    except NotFound:
        return None


def _read_consumers(client: PlacementClient, keys: Collection[str]) -> dict[str, RemoteConsumer]:
    found = stage(f"reading consumers at {client.url}", partial(read_consumer, client), keys)
    return {key: consumer for key, consumer in zip(keys, found, strict=True) if consumer.allocations}


def _read_provider(client: PlacementClient, provider: RemoteProvider) -> RemoteProvider | None:
    try:
        inventories = client.get(f"{provider.path}/inventories", _Answer).inventories
        return replace(
            provider,
            inventories={name: figures for name, figures in inventories.items() if figures.total},
            traits=client.get(f"{provider.path}/traits", _Answer).traits,
            aggregates=client.get(f"{provider.path}/aggregates", _Answer).aggregates,
            consumers=frozenset(client.get(f"{provider.path}/allocations", _Answer).allocations),
        )
    except NotFound:
        return None  # it was deleted after it was listed
