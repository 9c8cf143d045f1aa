"""The count is checked against the plainest way to get it: asking for one instance after another."""

import itertools
import random
import time

import pytest
from msgspec.structs import replace

from roost.common import wire
from roost.common.context import Context
from roost.common.daemon.threads import spawn
from roost.common.errors import NoValidHost
from roost.common.requests import Request
from roost.sched.insight.capacity.count import CapacityCount
from tests.rig.ledger import Ledger, new_id

PINNED = {"hw:cpu_policy": "dedicated"}


def census_of(ledger, resources, fields, **bounds):
    request = wire.parse({"instances": [new_id()], "resources": resources, **fields}, Request, "the request")
    return CapacityCount(ledger.policy, request, ledger.now, **bounds)


def count(ledger, resources, fields=None, **bounds):
    census = census_of(ledger, resources, fields or {}, **bounds)
    for _ in census.count(ledger.cache):
        pass
    return census.result()


def place_all(ledger, resources, fields, most=10_000):
    for placed in range(most):
        try:
            ledger.place(resources, **fields)
        except NoValidHost:
            return placed
    return most


def random_ledger(chance):
    racks, nodes = ["r1", "r2", "r3"], []
    for number in range(chance.randint(2, 4)):
        node = {
            "name": f"n{number}-{{n}}",
            "count": chance.randint(1, 2),
            "resources": {"VCPU": chance.choice([8, 16]), "PCPU": 8, "MEMORY_MB": chance.choice([8192, 16384])},
            "aggregates": chance.sample(racks, chance.choice([1, 1, 2])),
            "traits": chance.choice([[], ["CUSTOM_FAST"]]),
            "numa": {"cells": 2, "threads": 2},
            "devices": [
                {"name": name, "count": chance.randint(1, 3), "resources": {"VGPU": 3}, "traits": traits}
                for name, traits in (("a", ["CUSTOM_FAST"]), ("b", []))
                if chance.random() < 0.7
            ],
        }
        if chance.random() < 0.4:
            node["resources"]["DISK_GB"] = chance.choice([25, 70])
        nodes.append(node)
    pools = [
        {"name": f"p{n}", "resources": {"DISK_GB": chance.choice([45, 130, 9000])}, "aggregates": [rack]}
        for n, rack in enumerate(chance.choices(racks, k=chance.randint(0, 3)))
    ]
    aggregates = [{"name": rack, "metadata": {"rack": rack}} for rack in racks]
    limit = {"enabled_filters": "NumInstancesFilter", "max_instances_per_host": chance.randint(2, 5)}
    settings = {"filter_scheduler": limit} if chance.random() < 0.3 else {}
    ledger = Ledger({"nodes": nodes, "pools": pools, "aggregates": aggregates}, settings)
    ledger.policy = ledger.policy.with_instant_builds()  # no agent ever finishes these builds
    for provider in list(ledger.cache.providers.values()):
        if (disk := provider.inventories.get("DISK_GB")) and chance.random() < 0.2:
            disk = replace(disk, **chance.choice([{"step_size": 20}, {"max_unit": 15}]))
            ledger.cache.put(replace(provider, inventories=provider.inventories | {"DISK_GB": disk}))
    return ledger


def random_request(chance):
    resources = {"VCPU": chance.choice([2, 4]), "MEMORY_MB": chance.choice([1024, 3072])}
    resources |= chance.choice([{}, {"DISK_GB": 10}, {"DISK_GB": 20}, {"DISK_GB": 20, "VGPU": 2}, {"VGPU": 1}])
    specs = chance.choice(
        [
            *[{}] * 4,
            PINNED,
            PINNED | {"hw:cpu_thread_policy": "isolate"},
            {"hw:numa_nodes": chance.choice([1, 2])},
            {"trait:CUSTOM_FAST": chance.choice(["required", "forbidden"])},
            {"resources1:VGPU": 1, "resources2:VGPU": 2, "group_policy": "isolate"},
        ]
    )
    group = chance.choice(
        [
            *[None] * 5,
            {"policy": "anti-affinity", "max_server_per_host": 2},
            {"policy": "anti-affinity", "max_server_per_host": 3, "domain": "rack"},
            {"policy": "affinity"},
            {"policy": "soft-anti-affinity"},
        ]
    )
    return resources, {"extra_specs": specs, "group": group and {"id": new_id(), **group}}


@pytest.mark.parametrize("seeds", [range(start, start + 40) for start in (0, 40, 80)], ids=str)
def test_the_count_is_what_placing_one_after_another_gives(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        ledger, (resources, fields) = random_ledger(chance), random_request(chance)
        place_all(ledger, *random_request(chance), most=chance.randint(0, 4))
        place_all(ledger, resources, fields, most=chance.randint(0, 1))
        changes = len(ledger.cache.changes)

        counted = count(ledger, resources, fields)
        cut_short = count(ledger, resources, fields, max_trials=3)

        assert len(ledger.cache.changes) == changes
        assert (counted.fits, counted.exact) == (place_all(ledger, resources, fields), True), seed
        assert counted.runs_out, seed
        assert cut_short.fits == counted.fits if cut_short.exact else cut_short.fits <= counted.fits, seed


def test_millions_of_slots_are_counted_without_trying_any():
    nodes = [{"name": "cn-{n}", "count": 100, "resources": {"VCPU": 10**5, "MEMORY_MB": 10**6}, "aggregates": ["r"]}]
    ledger = Ledger({"nodes": nodes, "pools": [{"name": "p", "resources": {"DISK_GB": 10**7}, "aggregates": ["r"]}]})
    apart = {"group": {"id": new_id(), "policy": "anti-affinity", "max_server_per_host": 7}}
    for resources, fields, fits, runs_out in [
        ({"VCPU": 1, "MEMORY_MB": 3}, {}, 10**7, "VCPU"),
        ({"VCPU": 1, "MEMORY_MB": 30}, {}, 3_333_300, "MEMORY_MB"),
        ({"VCPU": 1, "DISK_GB": 3}, {}, 3_333_333, "DISK_GB in pool p"),
        ({"VCPU": 1, "DISK_GB": 3}, apart, 700, "anti-affinity"),
    ]:
        counted = count(ledger, resources, fields, max_trials=1)
        assert (counted.fits, counted.exact, counted.runs_out) == (fits, True, runs_out)


def test_nodes_that_are_alike_are_fitted_once():
    node = {"name": "cn-{n}", "count": 100, "resources": {"PCPU": 16, "MEMORY_MB": 65536}, "numa": {"cells": 2}}
    counted = count(Ledger({"nodes": [node]}), {"VCPU": 5, "MEMORY_MB": 1024}, {"extra_specs": PINNED}, max_trials=5)
    assert (counted.fits, counted.exact) == (200, True)
    assert "5 dedicated CPUs" in counted.runs_out


def test_a_count_that_is_cut_short_says_so():
    ledger = Ledger({"nodes": [{"name": "A", "resources": {"VCPU": 100}}]})
    together = {"group": {"id": new_id(), "policy": "affinity"}}
    counted = count(ledger, {"VCPU": 1}, together, max_trials=10)
    assert (counted.fits, counted.exact, counted.runs_out) == (10, False, None)

    census = census_of(ledger, {"VCPU": 1}, together)
    list(itertools.islice(census.count(ledger.cache), 50))
    assert not census.result().exact
    assert 0 < census.result().fits < 100


def test_long_reading_lets_requests_through_and_ends_at_its_limit(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 1}}]})
    loop, seen = cloud.services["scheduler"].core.loop, []

    def until_something_is_claimed(cache):
        while not cache.claims:
            time.sleep(0.001)
            yield
        seen.append(len(cache.claims))

    loop.read_sliced(Context(), until_something_is_claimed, limit_s=0.02)
    assert not seen

    reader = spawn(lambda: loop.read_sliced(Context(), until_something_is_claimed))
    cloud.build("v1", {"VCPU": 1})
    reader.join()
    assert seen == [1]
