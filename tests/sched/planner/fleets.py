"""Seeded clouds of unlike nodes, with NUMA cells, GPUs, pools and groups, filled at random."""

import random

from roost.common.context import Context
from roost.common.groups import NewGroup
from roost.common.requests import GroupPolicy

PINNED = {"hw:cpu_policy": "dedicated"}
GROUPS = (
    NewGroup("apart", GroupPolicy.ANTI_AFFINITY),
    NewGroup("together", GroupPolicy.AFFINITY),
    NewGroup("by-rack", GroupPolicy.ANTI_AFFINITY, domain="rack"),
)


def fleet_of(chance, count):
    def node(number):
        entry = {"name": f"n{number}", "aggregates": [f"r{number % 3}"]}
        resources = {"VCPU": chance.choice((8, 12, 16)), "MEMORY_MB": chance.choice((16384, 32768))}
        if chance.random() < 0.6:
            resources["PCPU"], entry["numa"] = 8, {"cells": 2}
        if chance.random() < 0.4:
            entry["devices"] = [{"name": "gpu", "count": 2, "resources": {"PGPU": 1}}]
        if chance.random() < 0.5:
            entry["aggregates"].append("pooled")
        else:
            resources["DISK_GB"] = 100
        return entry | {"resources": resources}

    return {
        "nodes": [node(number) for number in range(count)],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 40 * count}, "aggregates": ["pooled"]}],
        "aggregates": [{"name": f"r{n}", "zone": f"z{n % 2}", "metadata": {"rack": f"r{n}"}} for n in range(3)],
    }


def build_of(chance):
    cpus = chance.choice((1, 2, 3, 4, 6))
    resources, fields = {"VCPU": cpus, "MEMORY_MB": 1024 * chance.choice((1, 2, 6)), "DISK_GB": 10}, {}
    if cpus <= 4 and chance.random() < 0.35:
        fields["extra_specs"] = PINNED
    if chance.random() < 0.15:
        resources["PGPU"] = 1
    if chance.random() < 0.25:
        fields["group"] = chance.choice(GROUPS).name
    if chance.random() < 0.1:
        fields["zone"] = "z0"
    return resources, fields


def filled_cloud(start, seed, nodes, builds):
    chance = random.Random(seed)
    cloud = start(fleet_of(chance, nodes))
    for group in GROUPS:
        cloud.scheduler.create_group(Context(), group)
    for number in range(builds):
        resources, fields = build_of(chance)
        cloud.build(f"v{number}", resources, force=[f"n{chance.randrange(nodes)}"], **fields)
    return cloud


def homes(cloud):
    return {each.name: each.node for each in cloud.conductor.get_instances(Context()) if each.node}
