"""Fleet files: simulated nodes, and the pools and aggregates that they seed."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.overcommit import stated_ratio
from roost.common import wire
from roost.common.errors import InvalidInput, TooLarge, did_you_mean, quoted
from roost.common.names import MEMORY_MB, PCPU, VCPU, check_class, check_trait, derive_id
from roost.common.resources import (
    AggregateSpec,
    Cell,
    DeviceSpec,
    Inventory,
    Kind,
    NodeFacts,
    NodeSpec,
    PoolSpec,
    Seeds,
)
from roost.common.shape import as_text
from roost.common.textfile import read_yaml
from roost.common.wire import Amount, Name, Scalar, Value

MAX_NODES = 100_000
MAX_DEVICES = 1_000_000
MAX_NUMA_CPUS = 4096

Label = Name | int
"""YAML reads a name such as 101 as a number."""


class _Offer(Value, frozen=True, kw_only=True):
    name: Label
    resources: dict[str, Any]
    ratios: dict[str, Annotated[float, Meta(ge=0, le=1e6)]] = {}
    reserved: dict[str, Amount] = {}
    traits: tuple[str, ...] = ()


class _Device(_Offer, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=0, le=1024)] = 1


class _Pool(_Offer, frozen=True, kw_only=True):
    aggregates: tuple[Label, ...] = ()


class _Numa(Value, frozen=True):
    cells: Annotated[int, Meta(ge=1, le=64)] = 1
    threads: Annotated[int, Meta(ge=1, le=8)] = 1


class _Nodes(_Pool, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=0)] = 1
    numa: _Numa | None = None
    devices: tuple[_Device, ...] = ()
    kinds: tuple[Kind, ...] = ()
    capabilities: dict[Name, Scalar] = {}


class _Aggregate(Value, frozen=True):
    name: Label
    zone: Label | None = None
    metadata: dict[Name, Scalar] = {}


class _File(Value, frozen=True):
    nodes: tuple[_Nodes, ...]
    pools: tuple[_Pool, ...] = ()
    aggregates: tuple[_Aggregate, ...] = ()


_NESTED: dict[str, type[Value]] = {"nodes": _Nodes, "pools": _Pool, "devices": _Device, "numa": _Numa}


@dataclass(frozen=True)
class Fleet:
    _entries: tuple[_Nodes, ...]
    seeds: Seeds

    @property
    def names(self) -> list[str]:
        return [name for entry in self._entries for name in _names(entry)]

    def nodes(self, ids: Mapping[str, str], facts: NodeFacts, conf: cfg.ConfigOpts) -> list[NodeSpec]:
        """`ids` has an id for each name, and `facts` what the driver declares."""
        return [spec for entry in self._entries for spec in _specs(entry, ids, facts, conf)]


def read_fleet(path: str | Path) -> Fleet:
    """Raises `InvalidInput` that names the file and the fault."""
    data = read_yaml(path)
    try:
        return parse_fleet(data)
    except InvalidInput as error:
        raise type(error)(f"{path}: {error.message}") from None


def parse_fleet(data: object) -> Fleet:
    if not isinstance(data, dict):
        raise InvalidInput("a fleet is a map with the key `nodes`; the smallest is `nodes: []`")
    file = wire.parse(_tidied(data, _File), _File, "the fleet")
    if sum(entry.count for entry in file.nodes) > MAX_NODES:
        raise TooLarge(f"a fleet may have at most {MAX_NODES} nodes")
    if sum(entry.count * device.count for entry in file.nodes for device in entry.devices) > MAX_DEVICES:
        raise TooLarge(f"a fleet may have at most {MAX_DEVICES} devices")
    for entry in file.nodes:
        _check(entry)
    pools = tuple(PoolSpec(str(p.name), _inventories(p), _traits(p), tuple(map(str, p.aggregates))) for p in file.pools)
    fleet = Fleet(file.nodes, Seeds(pools, tuple(map(_aggregate, file.aggregates))))
    _check_unique([*fleet.names, *(pool.name for pool in pools)])
    _check_unique([aggregate.name for aggregate in fleet.seeds.aggregates])
    return fleet


def _tidied(data: Any, form: type[Value]) -> Any:
    """Keys in lower case, without the empty ones. An unknown key is a slip, so it is an error."""
    if isinstance(data, list):
        return [_tidied(item, form) for item in data if item is not None]
    if not isinstance(data, dict):
        return data
    tidy = {}
    for written, value in data.items():
        key = str(written).strip().lower()
        if key not in form.__struct_fields__:
            raise InvalidInput(f"unknown key {quoted(written)}{did_you_mean(key, form.__struct_fields__)}")
        inner = _Aggregate if (form, key) == (_File, "aggregates") else _NESTED.get(key)
        if key in ("resources", "ratios", "reserved") and isinstance(value, dict):
            value = {str(name).strip().upper(): amount for name, amount in value.items()}
        if value is not None:
            tidy[key] = _tidied(value, inner) if inner else value
    return tidy


def _check(entry: _Nodes) -> None:
    if entry.count > 1 and "{n}" not in str(entry.name):
        raise InvalidInput(f"{quoted(entry.name)} has a count above 1, so its name needs {{n}}")
    if len(str(entry.name)) + max((len(str(device.name)) for device in entry.devices), default=0) > 240:
        raise InvalidInput(f"the name {quoted(entry.name)}, with that of a device, is over 240 characters")
    _check_unique([name for device in entry.devices for name in _device_names(device)])
    for offer in (entry, *entry.devices):
        _inventories(offer)
        _traits(offer)
    _cells(entry)


def _check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise InvalidInput(f"the name {quoted(Counter(names).most_common(1)[0][0])} stands twice")


def _names(entry: _Nodes) -> Iterator[str]:
    return (str(entry.name).replace("{n}", str(n)) for n in range(1, entry.count + 1))


def _device_names(device: _Device) -> list[str]:
    return [f"{device.name}{index}" for index in range(device.count)]


def _aggregate(entry: _Aggregate) -> AggregateSpec:
    zone = None if entry.zone is None else str(entry.zone)
    if zone and ":" in zone:
        raise InvalidInput(f"the zone {quoted(zone)} has a colon in its name")
    return AggregateSpec(str(entry.name), zone, {key: as_text(value) for key, value in entry.metadata.items()})


def _traits(offer: _Offer) -> tuple[str, ...]:
    return tuple(check_trait(trait.strip().upper()) for trait in offer.traits)


def _inventories(offer: _Offer, conf: cfg.ConfigOpts | None = None) -> dict[str, Inventory]:
    """An amount is a number, or a map with `total` and any of an inventory's other fields."""
    if stray := (offer.ratios.keys() | offer.reserved.keys()) - offer.resources.keys():
        raise InvalidInput(f"{quoted(offer.name)} has a ratio or a reserve for {min(stray)}, and none in resources")
    inventories = {}
    for name, amount in offer.resources.items():
        ratio = offer.ratios.get(name) or (stated_ratio(conf, name) if conf else None) or 1.0
        fields = _tidied(amount, Inventory) if isinstance(amount, dict) else {"total": amount}
        fields = {"allocation_ratio": ratio, "reserved": offer.reserved.get(name, 0)} | fields
        inventory = wire.parse(fields, Inventory, f"{check_class(name)} of {quoted(offer.name)}")
        if inventory.reserved > inventory.total:
            raise InvalidInput(f"{quoted(offer.name)} reserves more {name} than it has")
        if inventory.total:
            inventories[name] = inventory
    return inventories


def _cells(entry: _Nodes) -> tuple[Cell, ...]:
    """CPUs are numbered cell by cell, dedicated ones first, with siblings next to each other."""
    totals = {name: inventory.total for name, inventory in _inventories(entry).items()}
    numa = entry.numa or (_Numa() if PCPU in totals else None)
    if numa is None:
        return ()
    dedicated, shared = totals.get(PCPU, 0), totals.get(VCPU, 0)
    if dedicated + shared > MAX_NUMA_CPUS:
        raise TooLarge(f"a node with NUMA cells may have at most {MAX_NUMA_CPUS} CPUs")
    if dedicated % (numa.cells * numa.threads) or shared % (numa.cells * numa.threads):
        parts = f"{numa.cells} cells of cores with {numa.threads} threads"
        raise InvalidInput(f"the CPUs of {quoted(entry.name)} do not split evenly into {parts}")
    size, pinnable = (dedicated + shared) // numa.cells, dedicated // numa.cells
    cells = []
    for index in range(numa.cells):
        cpus = tuple(range(index * size, (index + 1) * size))
        cores = tuple(cpus[start : start + numa.threads] for start in range(0, size, numa.threads))
        memory_mb = totals.get(MEMORY_MB, 0) // numa.cells
        cells.append(Cell(index, memory_mb, cpus[pinnable:], cpus[:pinnable], cores, socket=index))
    return tuple(cells)


def _specs(entry: _Nodes, ids: Mapping[str, str], facts: NodeFacts, conf: cfg.ConfigOpts) -> Iterator[NodeSpec]:
    cells = _cells(entry)
    facts = replace(facts, cells=cells, kinds=entry.kinds or facts.kinds, capabilities=dict(entry.capabilities))
    inventories, traits, aggregates = (
        _inventories(entry, conf),
        _traits(entry),
        tuple(map(str, entry.aggregates)),
    )
    devices = [
        (label, _inventories(device), _traits(device), index * len(cells) // device.count if cells else None)
        for device in entry.devices
        for index, label in enumerate(_device_names(device))
    ]
    for name in _names(entry):
        children = tuple(
            DeviceSpec(derive_id(ids[name], label), f"{name}_{label}", offered, marks, cell=cell, address=label)
            for label, offered, marks, cell in devices
        )
        yield NodeSpec(ids[name], name, inventories, traits, children, aggregates=aggregates, facts=facts)
