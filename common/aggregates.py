"""Aggregates and pools, as operators change and see them."""

from typing import Annotated

from msgspec import Meta

from roost.common.requests import MAX_KEYS, NodeNames
from roost.common.resources import Inventory
from roost.common.views import ProviderView
from roost.common.wire import Amount, Handle, Name, Text, Value, View

Keys = Annotated[tuple[Name, ...], Meta(max_length=MAX_KEYS)]


class NewAggregate(Value, frozen=True):
    name: Handle
    zone: Text | None = None
    metadata: Annotated[dict[Name, Text], Meta(max_length=MAX_KEYS)] = {}
    """The key `availability_zone` is another way to give the zone."""


class AggregateChange(Value, frozen=True):
    """A partial update: fields that are omitted keep their values."""

    name: Handle | None = None
    zone: Text | None = None
    metadata: Annotated[dict[Name, Text | None], Meta(max_length=MAX_KEYS)] = {}
    """Null removes a key. For the key `availability_zone`, it removes the zone."""


class Members(Value, frozen=True):
    members: Annotated[NodeNames, Meta(min_length=1)]
    """Nodes and pools, by name or id."""


class AggregateView(View, frozen=True):
    id: str
    name: str
    zone: str | None
    metadata: dict[str, str]
    nodes: list[str]
    pools: list[str]
    ignored: list[str] = []
    """A warning for each key of the metadata that has no effect under the scheduler's configuration."""


class PoolSize(Value, frozen=True):
    """A pool's inventory, by resource class. Values that are omitted do not change."""

    resources: Annotated[dict[Name, Amount], Meta(max_length=MAX_KEYS)] = {}
    reserved: Annotated[dict[Name, Amount], Meta(max_length=MAX_KEYS)] = {}
    ratios: Annotated[dict[Name, Annotated[float, Meta(gt=0, le=1e6)]], Meta(max_length=MAX_KEYS)] = {}


class NewPool(PoolSize, frozen=True, kw_only=True):
    name: Handle
    traits: Keys = ()
    aggregates: Keys = ()


class PoolView(ProviderView, frozen=True):
    nodes: int
    """The number of nodes that can use the pool."""


class PoolDetail(PoolView, frozen=True):
    inventories: dict[str, Inventory]
    node_names: list[str]
