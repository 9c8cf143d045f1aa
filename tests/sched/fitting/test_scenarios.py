from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import NoValidHost
from roost.common.shape import parse_shape
from roost.sched.fitting.tree import STEPS, ProviderTree, TreeSearch
from tests.rig.ledger import Ledger

SMALL = {"VCPU": 1, "MEMORY_MB": 512}
TWO_CELLS = {"name": "A", "resources": {"PCPU": 8, "MEMORY_MB": 8192}, "numa": {"cells": 2}}


def with_gpus(name, count, vcpus=8):
    devices = [{"name": "gpu", "count": count, "resources": {"PGPU": 1}}]
    return {"name": name, "resources": {"VCPU": vcpus, "MEMORY_MB": 8192}, "devices": devices}


def one_gpu_each(groups):
    return {f"resources{n}:PGPU": 1 for n in range(1, groups + 1)}


def test_stale_numa_view(local_cloud):
    cloud = local_cloud({"nodes": [TWO_CELLS]})
    driver, operations = cloud.services["agent"].agent.driver, []
    driver.before = lambda operation, claim: operations.append(operation)

    def build(name):
        return cloud.build(name, {"VCPU": 4, "MEMORY_MB": 1024}, extra_specs={"hw:cpu_policy": "dedicated"})

    with ThreadPoolExecutor(3) as pool:
        *running, refused = sorted(pool.map(build, ["v1", "v2", "v3"]), key=lambda instance: instance.state)

    assert [instance.state for instance in (*running, refused)] == ["active", "active", "error"]
    assert sorted(instance.pinned_cpus for instance in running) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    guests = {guest.claim.id: replace(guest.claim, instance_record="") for guest in driver.guests() if guest.running}
    assert {claim.cells[0].cell for claim in guests.values()} == {0, 1}
    loop = cloud.services["scheduler"].core.loop
    assert guests == loop.read(Context(), lambda cache: {key: each.claim for key, each in cache.claims.items()})
    assert operations == ["create", "create"]
    assert "short of 4 PCPU" in refused.reason


@pytest.mark.parametrize("policy", ["none", "isolate"])
def test_two_needs_one_device(policy):
    ledger = Ledger({"nodes": [with_gpus("A", 1, vcpus=64), with_gpus("B", 2)]})
    [selections] = ledger.select(SMALL, extra_specs=one_gpu_each(2) | {"group_policy": policy})
    assert [selection.node_name for selection in selections] == ["B"]
    assert sorted(selections[0].decision.devices.values()) == ["gpu0", "gpu1"]


@pytest.mark.parametrize("groups", [8, 9])
def test_too_many_combinations(groups):
    ledger = Ledger({"nodes": [with_gpus("A", 8)]})
    search = TreeSearch(ProviderTree.of(ledger.host("A")), parse_shape(SMALL, one_gpu_each(groups)))
    assert bool(next(iter(search), None)) == (groups == 8)
    assert STEPS - search.steps < 100, "the work must be far from the 40,320 orders of eight devices"
    if groups == 8:
        assert len(ledger.place(SMALL, extra_specs=one_gpu_each(groups)).decision.devices) == 8
    else:
        with pytest.raises(NoValidHost, match="short of 1 PGPU"):
            ledger.place(SMALL, extra_specs=one_gpu_each(groups))


def test_nonsense_accepted(local_cloud, cli):
    cloud = local_cloud({"nodes": [TWO_CELLS]})
    for text in ("0", "-1", "two", "1.5"):
        ran = cli(cloud, "instance", "create", "v1", "--resource", "PCPU=2", "--property", f"hw:numa_nodes={text}")
        assert ran.status == 2
        assert "hw:numa_nodes" in ran.err and repr(text) in ran.err
    assert (cloud.instance("v1"), cloud.used("A")) == (None, {})
