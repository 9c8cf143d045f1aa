"""The keys of a fleet file, and the looser ways in which people write them."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.guests import MAX_IMAGES
from roost.common.resources import Feature, Inventory, Kind
from roost.common.shape import as_text
from roost.common.wire import Amount, Name, Scalar, Text, Value

Label = Name | int
"""YAML reads a name such as 101 as a number."""


class Offer(Value, frozen=True, kw_only=True):
    name: Label
    resources: dict[str, Any]
    ratios: dict[str, Annotated[float, Meta(ge=0, le=1e6)]] = {}
    reserved: dict[str, Amount] = {}
    traits: tuple[str, ...] = ()


class DeviceEntry(Offer, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=0, le=1024)] = 1
    cell: Amount | None = None


class PoolEntry(Offer, frozen=True, kw_only=True):
    aggregates: tuple[Label, ...] = ()


class Numa(Value, frozen=True):
    cells: Annotated[int, Meta(ge=1, le=64)] = 1
    threads: Annotated[int, Meta(ge=1, le=8)] = 1
    sockets: Annotated[int, Meta(ge=1, le=64)] | None = None
    huge_pages: dict[str, Amount] = {}


class NodeEntry(PoolEntry, frozen=True, kw_only=True):
    name: Label = ""
    count: Annotated[int, Meta(ge=0)] = 1
    names: tuple[Label, ...] = ()
    numa: Numa | None = None
    devices: tuple[DeviceEntry, ...] = ()
    kinds: tuple[Kind, ...] = ()
    features: tuple[Feature, ...] | None = None
    images: Annotated[tuple[Label, ...], Meta(max_length=MAX_IMAGES)] | None = None
    capabilities: dict[Name, Scalar | tuple[Text, ...]] = {}


class AggregateEntry(Value, frozen=True):
    name: Label
    zone: Label | None = None
    metadata: dict[Name, Scalar] = {}


class File(Value, frozen=True):
    nodes: tuple[NodeEntry, ...]
    pools: tuple[PoolEntry, ...] = ()
    aggregates: tuple[AggregateEntry, ...] = ()


_NESTED: dict[str, type[Value]] = {"nodes": NodeEntry, "pools": PoolEntry, "devices": DeviceEntry, "numa": Numa}
_MAPS_OF_NUMBERS = {"resources", "ratios", "reserved", "huge_pages"}
_NUMBERS = {"count", "cell", "cells", "threads", "sockets"}
_LISTS_OF_WORDS = {"names", "traits", "aggregates", "kinds", "features", "images"}


def normalised(data: Any, form: type[Value]) -> Any:
    """Lower-case the keys and drop those with no value. An unknown key is probably a typo, so it is an error."""
    if isinstance(data, list):
        return [normalised(item, form) for item in data if item is not None]
    if not isinstance(data, dict):
        return data
    known = [name for name in form.__struct_fields__ if name != "writer"]
    tidy = {}
    for key, value in _rekeyed(data, str.lower).items():
        if key not in known:
            raise InvalidInput(f"unknown key {quoted(key)}{did_you_mean(key, known)}")
        if value is not None:
            tidy[key] = _tidied_value(form, key, value)
    return tidy


def _tidied_value(form: type[Value], key: str, value: Any) -> Any:
    if inner := AggregateEntry if (form, key) == (File, "aggregates") else _NESTED.get(key):
        return normalised(value, inner)
    if key in _NUMBERS or form is Inventory:
        return _number(value)
    if key in _MAPS_OF_NUMBERS and isinstance(value, dict):
        # The case of a page size's unit matters: 1Gb is not 1GB.
        keyed = _rekeyed(value, str if key == "huge_pages" else str.upper)
        return {name: _number(amount) for name, amount in keyed.items()}
    if key in _LISTS_OF_WORDS and isinstance(value, str | list):
        words = [word.strip() for word in value.split(",")] if isinstance(value, str) else value
        lower = key in ("kinds", "features")
        return [as_text(word).lower() if lower else word for word in words if word not in (None, "")]
    return value


def _rekeyed(data: dict[Any, Any], fold: Callable[[str], str]) -> dict[str, Any]:
    folded = {}
    for written, value in data.items():
        if (key := fold(str(written).strip())) in folded:
            raise InvalidInput(f"the key {quoted(key)} stands twice")
        folded[key] = value
    return folded


def _number(value: Any) -> Any:
    """Templates and spreadsheets put numbers in quotes, and write 64 as 64.0."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", value.strip()):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
