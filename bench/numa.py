"""Times a pinned NUMA request with a pool and an anti-affinity group on a large, busy fleet, and its refusal.

Each is a whole `select_destinations` on the scheduler's cache, alternates and explanation included, with
no database or transport. Guests come and go meanwhile, so every decision meets nodes that have changed.
"""

import argparse
import random
import statistics
import time
import uuid
from collections.abc import Callable

from msgspec.structs import replace

from roost.agent.discovery import overcommit
from roost.agent.fleet_file import parse_fleet
from roost.cli.replay.replay import NOW, cache_of
from roost.common import config
from roost.common.claims import CellClaim, Claim, ClaimState
from roost.common.errors import NoValidHost
from roost.common.names import DISK_GB, MEMORY_MB, PCPU, VCPU
from roost.common.requests import Group, GroupPolicy, Request
from roost.sched.claims.reserve import select_destinations
from roost.sched.decision.policy import load_policy
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord

TARGET_MS = 3.0
POOLS = 10
GROUP_SIZE = 50
CELL_CPUS, GUEST_CPUS, CPU_MB = 32, 4, 2048
PINNED = {"hw:cpu_policy": "dedicated"}


class Cloud:
    def __init__(self, nodes: int) -> None:
        conf = config.load([], [overcommit.OPTIONS])
        self.policy = load_policy(conf)
        self.cache = cache_of(parse_fleet(_fleet(nodes)), conf)
        self.chance = random.Random(0)
        self.placed: list[str] = []
        for key in self.cache.nodes:
            self._fill(self.cache.hosts.by_id[key])
        self.cache.changes.clear()

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.chance.getrandbits(128)))

    def _fill(self, host: HostState) -> None:
        """Five or six of each cell's eight places are taken, which is 70% on average."""
        for cell in host.facts.cells:
            for place in self.chance.sample(range(CELL_CPUS // GUEST_CPUS), 5 + (self.chance.random() < 0.6)):
                pins = dict(enumerate(cell.dedicated_cpus[place * GUEST_CPUS :][:GUEST_CPUS]))
                part = CellClaim(cell.id, GUEST_CPUS * CPU_MB, tuple(pins), pins)
                allocations = {host.id: {PCPU: GUEST_CPUS, MEMORY_MB: part.memory_mb}, host.pools[0].id: {DISK_GB: 20}}
                claim = Claim(self.new_id(), self.new_id(), host.id, allocations, cells=(part,))
                self.cache.put(ClaimRecord(claim, ClaimState.CLAIMED, epoch=1))

    def select(self, request: Request) -> bool:
        request = replace(request, instances=(self.new_id(),), claims=(self.new_id(),))
        try:
            select_destinations(self.cache, self.policy, request, "", NOW, self.chance)
        except NoValidHost:
            return False
        self.placed.append(request.claims[0])
        return True

    def measure(self, request: Request, fits: bool, between: Request, clock: Callable[[], float], runs: int) -> float:
        """The median, in milliseconds."""
        times = []
        for _ in range(runs):
            self.select(between)
            while len(self.placed) > GROUP_SIZE:
                self.cache.remove(self.cache.claims[self.placed.pop(0)])
            self.cache.changes.clear()
            start = clock()
            outcome = self.select(request)
            times.append(clock() - start)
            if outcome != fits:
                raise SystemExit(f"the request was {'placed' if outcome else 'refused'}: use more nodes")
        return statistics.median(times) * 1000


def _fleet(nodes: int) -> dict[str, object]:
    each = nodes // POOLS
    resources = {PCPU: 2 * CELL_CPUS, VCPU: 8, MEMORY_MB: 2 * CELL_CPUS * CPU_MB}
    node = {"count": each, "resources": resources, "numa": {"cells": 2, "threads": 2}}
    disk = {DISK_GB: each * 320}
    return {
        "nodes": [node | {"name": f"r{n}-{{n}}", "aggregates": [f"row-{n}"]} for n in range(POOLS)],
        "pools": [{"name": f"pool-{n}", "resources": disk, "aggregates": [f"row-{n}"]} for n in range(POOLS)],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a machine that is busy")
    args = parser.parse_args()
    cloud = Cloud(args.nodes)
    group = Group(cloud.new_id(), GroupPolicy.ANTI_AFFINITY)
    pinned = Request((), {VCPU: 4, MEMORY_MB: 8192, DISK_GB: 20}, {**PINNED, "hw:numa_nodes": 2}, group)
    # Every node has 16 CPUs free in all, and none has them in one cell, so totals cannot refuse this one.
    too_wide = Request((), {VCPU: 16, MEMORY_MB: 8192, DISK_GB: 20}, {**PINNED}, group)
    plain = Request((), {VCPU: 2, MEMORY_MB: 1024})
    clock = time.process_time if args.cpu_time else time.perf_counter
    full = sum(cloud.cache.used[key][PCPU] for key in cloud.cache.nodes) / (len(cloud.cache.nodes) * 2 * CELL_CPUS)
    print(f"{len(cloud.cache.nodes)} nodes, {full:.0%} full; medians of {args.runs}; the target is {TARGET_MS:g} ms")
    base = cloud.measure(plain, True, plain, clock, args.runs)
    print(f"{'plain decision':<30}{base:7.2f} ms")
    slowest = 0.0
    for name, request, fits in (("pinned, pool, anti-affinity", pinned, True), ("its refusal", too_wide, False)):
        taken = cloud.measure(request, fits, pinned, clock, args.runs)
        slowest = max(slowest, taken)
        print(f"{name:<30}{taken:7.2f} ms {taken / base:5.1f} x plain")
    return int(slowest >= TARGET_MS)


if __name__ == "__main__":
    raise SystemExit(main())
