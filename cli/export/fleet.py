"""Writes a cloud's nodes, pools and aggregates as a fleet file."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import yaml

from roost.agent.fleet_file import parse_fleet
from roost.agent.fleet_file.architecture import DEFAULT_ARCHITECTURE, with_architecture
from roost.cli.output import natural
from roost.common import wire
from roost.common.errors import InvalidInput
from roost.common.resources import Cell, Feature, Inventory, Kind, NodeFacts, NodeSpec, PoolSpec, Seeds
from roost.sched.nova.db.computes import DRIVER

Entry = dict[str, Any]

_DEVICES_IN_ENTRY = 1024


def fleet_text(nodes: Sequence[NodeSpec], seeds: Seeds, warn: Callable[[str], None]) -> str:
    """Identical nodes become one entry with a count. `warn` is called for what the file cannot describe exactly."""
    alike: dict[str, list[NodeSpec]] = {}
    for node in sorted(nodes, key=lambda node: natural(node.name)):
        alike.setdefault(json.dumps(_entry(node, _numa(node.facts.cells)), sort_keys=True), []).append(node)
    fleet = {
        "nodes": [_valid_entry(group, warn) for group in alike.values()],
        "pools": [
            {"name": pool.name, **_provider_entry(pool)} for pool in sorted(seeds.pools, key=lambda pool: pool.name)
        ],
        "aggregates": wire.plain(sorted(seeds.aggregates, key=lambda aggregate: aggregate.name)),
    }
    return yaml.safe_dump(fleet, sort_keys=False, default_flow_style=None, width=120)


def _valid_entry(group: Sequence[NodeSpec], warn: Callable[[str], None]) -> Entry:
    """A fleet file can describe only identical NUMA cells, so an uneven machine gets the nearest valid layout."""
    node, exact = group[0], _numa(group[0].facts.cells)
    naming = _naming([each.name for each in group])
    for numa in (exact, exact | {"threads": 1}, exact | {"threads": 1, "cells": 1, "sockets": 1}) if exact else ():
        entry = naming | _entry(node, numa)
        try:
            parse_fleet({"nodes": [entry]})
        except InvalidInput:
            continue
        sizes = {(len(cell.shared_cpus), len(cell.dedicated_cpus)) for cell in node.facts.cells}
        if numa != exact or len(sizes) > 1:
            warn(f"{node.name} has uneven NUMA cells; the file has cells: {numa['cells']}, threads: {numa['threads']}")
        return entry
    if exact:
        warn(f"{node.name} has NUMA cells that a fleet file cannot describe; they are left out")
    return naming | _entry(node, {})


def _naming(names: Sequence[str]) -> Entry:
    pattern = re.sub(r"1(?=[^0-9]*$)", "{n}", names[0])
    if len(names) == 1:
        return {"name": names[0], "count": 1}
    if all(name == pattern.replace("{n}", str(number)) for number, name in enumerate(names, 1)):
        return {"name": pattern, "count": len(names)}
    return {"names": list(names)}


def _entry(node: NodeSpec, numa: Entry) -> Entry:
    facts = node.facts
    rest = {
        "numa": numa,
        "devices": list(_devices(node, with_cells=numa.get("cells") == len(facts.cells))),
        "kinds": [str(kind) for kind in facts.kinds],
        "capabilities": _capabilities(facts),
    }
    is_novas_vm_host = facts.driver == DRIVER and facts.capabilities.get("hypervisor_type") != "ironic"
    can_do_all = is_novas_vm_host or set(facts.features) == set(Feature)
    features = {} if can_do_all else {"features": [str(each) for each in facts.features]}
    return _provider_entry(node) | {key: value for key, value in rest.items() if value} | features


def _capabilities(facts: NodeFacts) -> Entry:
    """Those that a fleet file does not imply. An architecture that a machine could not tell is left out too."""
    stated = {key: value for key, value in facts.capabilities.items() if key != "cpu_info:arch" or value}
    others = {key: value for key, value in stated.items() if key != "supported_instances"}
    implied = with_architecture(others, facts.kinds or Kind)["supported_instances"]
    defaults = {("supported_instances", implied), ("cpu_info:arch", DEFAULT_ARCHITECTURE)}
    kept = (pair for pair in stated.items() if pair not in defaults)
    return {key: list(value) if isinstance(value, tuple) else value for key, value in kept}


def _provider_entry(provider: NodeSpec | PoolSpec) -> Entry:
    lists = {"traits": list(provider.traits), "aggregates": list(provider.aggregates)}
    return {"resources": _resources(provider.inventories)} | {key: value for key, value in lists.items() if value}


def _resources(inventories: Mapping[str, Inventory]) -> Entry:
    """The ratio is always written, and `max_unit` with one above 1, since a fleet file has other defaults for them."""
    resources = {}
    for name, inventory in sorted(inventories.items()):
        resources[name] = wire.plain(inventory) | {"allocation_ratio": inventory.allocation_ratio}
        resources[name].pop("writer", None)
        if inventory.allocation_ratio > 1:
            resources[name]["max_unit"] = inventory.max_unit
    return resources


def _numa(cells: Sequence[Cell]) -> Entry:
    if not cells:
        return {}
    pages = sum((Counter(cell.huge_pages) for cell in cells), Counter[int]())
    numa = {
        "cells": len(cells),
        "threads": max((len(core) for cell in cells for core in cell.cores), default=1),
        "sockets": len({cell.socket for cell in cells}),
    }
    return numa | {"huge_pages": {f"{size_kb}KB": count for size_kb, count in pages.items()}} if pages else numa


def _devices(node: NodeSpec, *, with_cells: bool) -> Iterator[Entry]:
    places = {cell.id: index for index, cell in enumerate(node.facts.cells)} if with_cells else {}
    kinds = Counter[str]()
    for device in node.devices:
        entry: Entry = {"resources": _resources(device.inventories)}
        if device.traits:
            entry["traits"] = device.traits
        if device.cell in places:
            entry["cell"] = places[device.cell]
        kinds[json.dumps(entry)] += 1
    batches = [
        (text, min(_DEVICES_IN_ENTRY, count - start))
        for text, count in sorted(kinds.items())
        for start in range(0, count, _DEVICES_IN_ENTRY)
    ]
    for number, (text, count) in enumerate(batches, 1):
        yield {"name": f"device{number}-", "count": count, **json.loads(text)}
