"""What explaining costs on a large fleet: refusals, capacity counts and the fleet map, in CPU time.

python -m bench.insight [--nodes N]

A count runs on the scheduler's loop in steps, so its longest step is the longest that a request can wait for it.
"""

import argparse
import statistics
import time

from roost.common import wire
from roost.common.insight import FleetMap
from roost.common.requests import Request
from roost.sched.decision import refusal
from roost.sched.decision.rank import Decision
from roost.sched.insight.capacity.count import CapacityCount
from roost.sched.insight.explain import trial_ask
from roost.sched.insight.fleet_map import fill_fleet_map
from roost.sched.ledger.hosts import served_by_agents
from tests.rig.ledger import Ledger, new_id

RACK = 40
SMALL = {"VCPU": 1, "MEMORY_MB": 512}
PINNED = {"extra_specs": {"hw:cpu_policy": "dedicated"}}
COUNTS = {
    "small": (SMALL, {}),
    "small, with a pool": (SMALL | {"DISK_GB": 20}, {}),
    "pinned, with a pool": ({"VCPU": 4, "MEMORY_MB": 4096, "DISK_GB": 20}, PINNED),
    "one to a rack": (SMALL, {"group": {"id": new_id(), "policy": "anti-affinity", "domain": "rack"}}),
}
REFUSALS = {
    "every node is down": (SMALL | {"DISK_GB": 20}, {}, 3600),
    "too large": ({"VCPU": 999, "MEMORY_MB": 512, "DISK_GB": 20}, {}),
    "larger than a cell": ({"VCPU": 20, "MEMORY_MB": 512, "DISK_GB": 20}, PINNED),
    "only fitting can tell": (
        SMALL,
        {"extra_specs": {f"resources{n}:VCPU": 1 for n in (1, 2)} | {"group_policy": "isolate"}},
    ),
}


def fleet_of(nodes):
    racks = [f"rack-{n}" for n in range(nodes // RACK)]
    machine = {
        "resources": {"VCPU": 32, "PCPU": 32, "MEMORY_MB": 262144},
        "ratios": {"VCPU": 8.0},
        "numa": {"cells": 2},
    }
    return {
        "nodes": [{"name": f"{rack}-{{n}}", "count": RACK, "aggregates": [rack], **machine} for rack in racks],
        "pools": [{"name": f"{rack}-disks", "resources": {"DISK_GB": 100_000}, "aggregates": [rack]} for rack in racks],
        "aggregates": [{"name": rack, "metadata": {"rack": rack}} for rack in racks],
    }


def request_of(resources, fields):
    return wire.parse({"instances": [new_id()], "resources": resources, **fields}, Request, "the request")


def milliseconds(steps):
    """The CPU time of each step."""
    times, start = [], time.process_time()
    for _ in steps:
        times.append((time.process_time() - start) * 1000)
        start = time.process_time()
    return [*times, (time.process_time() - start) * 1000]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    ledger = Ledger(fleet_of(parser.parse_args().nodes))
    hosts, policy = ledger.cache.hosts, ledger.policy

    def decide(resources, fields, later_s=0):
        ask = trial_ask(policy, request_of(resources, fields), ledger.now + later_s)
        return Decision(hosts, policy, ask, served_by_agents(hosts))

    for name, shape in REFUSALS.items():
        decision = decide(*shape)
        assert not next(decision.fits(), None)
        first, *later = milliseconds(refusal.explain(decision) for _ in range(50))
        verdict = "never" if refusal.explain(decision).never_fits else "not now"
        print(f"refusal, {name}: {verdict}; {statistics.median(later):.2f} ms, the first time {first:.0f} ms")
    for name, shape in COUNTS.items():
        next(decide(*shape).fits())  # a scheduler in use has its columns filled
        census = CapacityCount(policy, request_of(*shape), ledger.now)
        times = milliseconds(census.count(ledger.cache))
        result = census.result()
        count = f"{'' if result.exact else 'at least '}{result.fits}"
        print(f"capacity, {name}: {count}; {sum(times):.0f} ms, longest step {max(times):.0f} ms")
    times = milliseconds(fill_fleet_map(ledger.cache, FleetMap([], [], [], {}), policy.in_service, ledger.now))
    print(f"fleet map: {sum(times):.0f} ms, longest step {max(times):.0f} ms")


if __name__ == "__main__":
    main()
