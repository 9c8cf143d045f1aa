"""Reads and checks a fleet file. All errors are raised while reading, so `Fleet.nodes` cannot fail."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.fleet_file.architecture import DEFAULT_ARCHITECTURE
from roost.agent.fleet_file.schema import AggregateEntry, File, NodeEntry, normalised
from roost.agent.fleet_file.specs import cells_of, device_names, inventories_of, names_of, specs_of, traits_of
from roost.common import wire
from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.files.yaml import read_yaml
from roost.common.resources import AggregateSpec, NodeFacts, NodeSpec, PoolSpec, Seeds
from roost.common.shape import as_text

MAX_NODES = 100_000
MAX_DEVICES = 1_000_000


@dataclass(frozen=True)
class Fleet:
    _entries: tuple[NodeEntry, ...]
    seeds: Seeds

    @property
    def names(self) -> list[str]:
        return [name for entry in self._entries for name in names_of(entry)]

    def nodes(self, ids: Mapping[str, str], facts: NodeFacts, conf: cfg.ConfigOpts) -> list[NodeSpec]:
        """`ids` has an id for each name, and `facts` what the driver declares."""
        return [spec for entry in self._entries for spec in specs_of(entry, ids, facts, conf)]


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
    file = wire.parse(normalised(data, File), File, "the fleet")
    file = replace(file, nodes=tuple(map(_named, file.nodes)))
    if sum(entry.count for entry in file.nodes) > MAX_NODES:
        raise TooLarge(f"a fleet may have at most {MAX_NODES} nodes")
    if sum(entry.count * device.count for entry in file.nodes for device in entry.devices) > MAX_DEVICES:
        raise TooLarge(f"a fleet may have at most {MAX_DEVICES} devices")
    for entry in file.nodes:
        _check(entry)
    pools = tuple(
        PoolSpec(str(p.name), inventories_of(p), traits_of(p), tuple(map(str, p.aggregates))) for p in file.pools
    )
    fleet = Fleet(file.nodes, Seeds(pools, tuple(map(_aggregate, file.aggregates))))
    _check_unique([*fleet.names, *(pool.name for pool in pools)])
    _check_unique([aggregate.name for aggregate in fleet.seeds.aggregates])
    return fleet


def _named(entry: NodeEntry) -> NodeEntry:
    """An entry with `names` gets their count, and the longest as its name."""
    if bool(entry.names) == (entry.name != "") or (entry.names and entry.count != 1):
        raise InvalidInput("an entry of nodes needs either a `name`, and if wanted a `count`, or else `names`")
    return replace(entry, name=max(map(str, entry.names), key=len), count=len(entry.names)) if entry.names else entry


def _check(entry: NodeEntry) -> None:
    if entry.count > 1 and not entry.names and "{n}" not in str(entry.name):
        raise InvalidInput(f"{quoted(entry.name)} has a count above 1, so its name needs {{n}}")
    if len(str(entry.name)) + max((len(str(device.name)) for device in entry.devices), default=0) > 240:
        raise InvalidInput(f"the name {quoted(entry.name)}, with that of a device, is over 240 characters")
    architecture = entry.capabilities.get("cpu_info:arch", DEFAULT_ARCHITECTURE)
    if not (isinstance(architecture, str) and re.fullmatch(r"[\w.-]{1,64}", architecture)):
        raise InvalidInput(f"cpu_info:arch of {quoted(entry.name)} must be one word, such as x86_64 or aarch64")
    _check_unique([name for device in entry.devices for name in device_names(device)])
    for offer in (entry, *entry.devices):
        inventories_of(offer)
        traits_of(offer)
    cells = cells_of(entry)
    for device in entry.devices:
        if device.cell is not None and device.cell >= len(cells):
            raise InvalidInput(f"{quoted(entry.name)} has no NUMA cell {device.cell} for {quoted(device.name)}")


def _check_unique(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise InvalidInput(f"the name {quoted(Counter(names).most_common(1)[0][0])} stands twice")


def _aggregate(entry: AggregateEntry) -> AggregateSpec:
    zone = None if entry.zone is None else str(entry.zone)
    if zone and ":" in zone:
        raise InvalidInput(f"the zone {quoted(zone)} has a colon in its name")
    return AggregateSpec(str(entry.name), zone, {key: as_text(value) for key, value in entry.metadata.items()})
