"""The simulated fleet, and the changes that an operator may make to a host's settings."""

import functools

from msgspec.structs import replace

from roost.agent.drivers.simulated.driver import FACTS
from roost.agent.fleet_file import parse_fleet
from roost.common.names import derive_id
from tests.rig.ledger import configured

_PINNING = {"resources": {"VCPU": 4, "PCPU": 4, "MEMORY_MB": 8192, "DISK_GB": 30}, "numa": {"cells": 2}}
_CARD = {"name": "card", "resources": {"PGPU": 1}}
FLEET = {
    "nodes": [
        *({"name": name, "aggregates": ["rack"], "devices": [_CARD], **_PINNING} for name in "ABC"),
        {"name": "D", "resources": {"VCPU": 6, "MEMORY_MB": 8192, "DISK_GB": 60}},
    ],
    "pools": [{"name": "pool", "resources": {"DISK_GB": 80}, "aggregates": ["rack"]}],
}
MACHINES = {"a": "A", "b": "B", "cd": "CD"}
DEVICE_CLASSES = ("PGPU", "VGPU")


@functools.cache
def nodes_and_seeds():
    fleet = parse_fleet(FLEET)
    return fleet.nodes({name: derive_id(name) for name in fleet.names}, FACTS, configured()), fleet.seeds


def changed(spec, chance):
    return chance.choice((_with_other_class, _with_other_provider, _with_sets_swapped))(spec, chance)


def _with_other_class(spec, chance):
    def other(device):
        [inventory] = device.inventories.values()
        return replace(device, inventories={chance.choice(DEVICE_CLASSES): inventory})

    return replace(spec, devices=tuple(map(other, spec.devices)))


def _with_other_provider(spec, chance):
    """The same card under another name and id, as when its entry in the configuration is written anew."""
    key = chance.new_id()
    devices = tuple(replace(each, id=key, name=f"{spec.name}_{key[:6]}") for each in spec.devices)
    return _with_other_class(replace(spec, devices=devices), chance)


def _with_sets_swapped(spec, chance):
    def swapped(cell):
        if not cell.dedicated_cpus or chance.random() < 0.3:
            return cell
        return replace(cell, shared_cpus=cell.dedicated_cpus, dedicated_cpus=cell.shared_cpus)

    return replace(spec, facts=replace(spec.facts, cells=tuple(map(swapped, spec.facts.cells))))
