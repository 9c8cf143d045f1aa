"""One decision inside the process, beside a plain Python loop that only checks capacity and takes the emptiest.

Then a decision in a large group, and one among many pools, beside a plain one.
"""

import argparse
import statistics
from functools import partial

from bench.timing import seconds
from roost.common import wire
from roost.common.requests import Group, GroupPolicy, Request
from roost.sched.claims import reserve
from tests.rig.ledger import Ledger, new_id

NODE = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}
SHAPE = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 20}
GROUP_NODES, MEMBERS, POOLS = 10_000, 20_000, 2000


def median_ms(action, times):
    return 1000 * statistics.median(seconds(action) for _ in range(times))


def alike(nodes, strategy="spread"):
    fleet = {"nodes": [{"name": "cn-{n}", "count": nodes, "resources": NODE}]}
    return Ledger(fleet, {"scheduler": {"strategy": strategy}})


def on_pools(is_shared_by_all):
    racks = ["all" if is_shared_by_all else f"r{n}" for n in range(POOLS)]
    node = {"count": GROUP_NODES // POOLS, "resources": {"VCPU": NODE["VCPU"], "MEMORY_MB": NODE["MEMORY_MB"]}}
    nodes = [node | {"name": f"r{n}-{{n}}", "aggregates": [rack]} for n, rack in enumerate(racks)]
    pools = [{"name": f"p{n}", "resources": {"DISK_GB": 10_000}, "aggregates": [rack]} for n, rack in enumerate(racks)]
    return Ledger({"nodes": nodes, "pools": pools})


def in_group(policy):
    ledger, group = alike(GROUP_NODES), Group(new_id(), policy, max_server_per_host=4)
    for _ in range(MEMBERS // 1000):
        ledger.select(SHAPE, 1000, group=wire.plain(group))
    return ledger, group


def decision_ms(ledger, group=None, times=1000):
    requests = [Request((new_id(),), SHAPE, group=group, claims=(new_id(),)) for _ in range(times)]

    def decide():
        reserve.select_destinations(ledger.cache, ledger.policy, requests.pop(), "", ledger.now, ledger.chance)

    return median_ms(decide, times)


def beside_plain_ms(ledger, group):
    """The two take turns, so that a change in the machine's speed falls on both."""
    plain = alike(GROUP_NODES)
    rounds = [(decision_ms(ledger, group, 50), decision_ms(plain, None, 50)) for _ in range(20)]
    return map(statistics.median, zip(*rounds, strict=True))


def plain_loop_ms(nodes):
    free = [dict(NODE) for _ in range(nodes)]

    def decide():
        passing = [node for node in free if all(node[name] >= amount for name, amount in SHAPE.items())]
        return max(passing, key=lambda node: sum(node[name] / total for name, total in NODE.items()))

    return median_ms(decide, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    print("| Nodes | `spread` | `pack` | Plain loop | Plain loop / `spread` |\n|---|---|---|---|---|")
    for nodes in parser.parse_args().nodes:
        spread, pack, plain = decision_ms(alike(nodes)), decision_ms(alike(nodes, "pack")), plain_loop_ms(nodes)
        print(f"| {nodes:,} | {spread:.2f} ms | {pack:.2f} ms | {plain:.1f} ms | {plain / spread:.0f} |", flush=True)
    print(f"\n| At {GROUP_NODES:,} nodes | Median | Of a plain decision |\n|---|---|---|")
    policies = (GroupPolicy.SOFT_AFFINITY, GroupPolicy.SOFT_ANTI_AFFINITY, GroupPolicy.ANTI_AFFINITY)
    cases = {f"{policy}, {MEMBERS:,} members": partial(in_group, policy) for policy in policies}
    cases[f"{POOLS:,} pools, each for {GROUP_NODES // POOLS} nodes"] = lambda: (on_pools(False), None)
    cases[f"{POOLS:,} pools that every node reaches"] = lambda: (on_pools(True), None)
    for name, prepare in cases.items():
        taken, plain = beside_plain_ms(*prepare())
        print(f"| {name} | {taken:.2f} ms | {taken / plain:.1f} |", flush=True)


if __name__ == "__main__":
    main()
