"""One decision inside the process, beside a plain Python loop that only checks capacity and takes the emptiest."""

import argparse
import statistics
import time

from roost.common.requests import Request
from roost.sched.claims import reserve
from tests.rig.ledger import Ledger, new_id

NODE = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}
SHAPE = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 20}


def median_ms(action, times):
    spans = []
    for _ in range(times):
        start = time.perf_counter()
        action()
        spans.append(time.perf_counter() - start)
    return 1000 * statistics.median(spans)


def decision_ms(nodes, strategy):
    ledger = Ledger(
        {"nodes": [{"name": "cn-{n}", "count": nodes, "resources": NODE}]}, {"scheduler": {"strategy": strategy}}
    )
    requests = [Request((new_id(),), SHAPE, claims=(new_id(),)) for _ in range(1000)]

    def decide():
        reserve.select_destinations(ledger.cache, ledger.policy, requests.pop(), "", ledger.now, ledger.chance)

    return median_ms(decide, len(requests))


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
        spread, pack, plain = decision_ms(nodes, "spread"), decision_ms(nodes, "pack"), plain_loop_ms(nodes)
        print(f"| {nodes:,} | {spread:.2f} ms | {pack:.2f} ms | {plain:.1f} ms | {plain / spread:.0f} |", flush=True)


if __name__ == "__main__":
    main()
