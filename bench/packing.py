"""How tightly `strategy = pack` packs two public workloads, and what a decision costs. See docs/packing.md.

python -m bench.packing azure FOLDER      the folder holds arrivals.csv.gz
python -m bench.packing openb FOLDER      the folder holds openb_node_list_gpu_node.csv and the pod lists
python -m bench.packing decision
"""

import argparse
import csv
import dataclasses
import itertools
import random
import statistics
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from oslo_config import cfg

from roost.agent.discovery import overcommit
from roost.agent.fleet_file import Fleet, parse_fleet
from roost.cli.replay.replay import NOW, Replay, cache_of
from roost.cli.replay.shape_table import TraceShape
from roost.cli.replay.trace import Arrival, read_trace
from roost.common import config
from roost.common.errors import NoValidHost
from roost.common.names import MEMORY_MB, VCPU
from roost.common.requests import Request
from roost.sched.claims import reserve
from roost.sched.decision.policy import load_policy
from roost.sched.ledger.hosts import Hosts, Rows, Vector
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher

POLICIES = {
    "spread": {},
    "stack": {("filter_scheduler", f"{name}_weight_multiplier"): -1.0 for name in ("cpu", "ram")},
    "pack": {("scheduler", "strategy"): "pack"},
}
AZURE_PEAK_VCPUS = 44_160
CPU, GPU = "CUSTOM_CPU_MILLI", "CUSTOM_GPU_MILLI"
OPENB_LISTS = ("default", "cpu250", "gpushare100")
OPENB_DEMAND = 1.3


class BestFit(Weigher):
    """The baseline of Weng et al.: the least CPU and GPU left, against the largest node, in whole percents."""

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector:
        left = sum(
            (hosts.free(name)[rows] - ask.shape.totals.get(name, 0)) / hosts.capacity(name).max() for name in (CPU, GPU)
        )
        return np.floor(100 - 50 * left)


def configured(policy: str) -> cfg.ConfigOpts:
    conf = config.load([], [overcommit.OPTIONS])
    load_policy(conf)
    for (section, name), value in POLICIES[policy].items():
        conf.set_override(name, value, section)
    return conf


def uniform_fleet(count: int, vcpus: int, ram_gb: int) -> Fleet:
    resources = {VCPU: vcpus, MEMORY_MB: ram_gb * 1024}
    return parse_fleet({"nodes": [{"name": "cn-{n}", "count": count, "resources": resources}]})


def azure(args: argparse.Namespace) -> None:
    arrivals = read_trace(args.folder / "arrivals.csv.gz")
    print("nodes  vCPUs  GiB  policy  refused  vCPUs refused  in use at first refusal  CPU s")
    for vcpus, ram_gb in args.node or [(40, 128)]:
        count = -(-AZURE_PEAK_VCPUS // vcpus)
        for policy in args.policy or POLICIES:
            start = time.process_time()
            result = Replay(uniform_fleet(count, vcpus, ram_gb), configured(policy)).run(arrivals)
            first = f"{result.first_refusal.used.get(VCPU, 0) / (count * vcpus):.0%}" if result.first_refusal else "-"
            print(
                f"{count:5}  {vcpus:5}  {ram_gb:3}  {policy:6}  {result.refused:7}  "
                f"{result.refused_resources.get(VCPU, 0):13}  {first:>23}  {time.process_time() - start:5.0f}",
                flush=True,
            )


def openb(args: argparse.Namespace) -> None:
    nodes = [_node(row) for row in _rows(args.folder / "openb_node_list_gpu_node.csv")]
    supply = 1000 * sum(node["devices"][0]["count"] for node in nodes)
    print("list         policy   % of GPUs allocated: mean  least   most")
    for name in args.list or OPENB_LISTS:
        pods = [_pod(row) for row in _rows(args.folder / f"openb_pod_list_{name}.csv")]
        for policy in args.policy or ("bestfit", "pack"):
            figures = []
            for seed in range(args.seeds):
                chance = random.Random(seed)
                replay = Replay(parse_fleet({"nodes": chance.sample(nodes, len(nodes))}), configured("pack"))
                if policy == "bestfit":
                    replay.policy = dataclasses.replace(replay.policy, weighers=[BestFit(configured("pack"))])
                result = replay.run(_inflated(pods, OPENB_DEMAND * supply, chance))
                figures.append(100 * result.peak_used[GPU] / supply)
            mean = statistics.mean(figures)
            print(f"{name:11}  {policy:7}  {mean:25.2f}  {min(figures):5.2f}  {max(figures):5.2f}", flush=True)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def _node(row: dict[str, str]) -> dict:
    return {
        "name": row["sn"],
        "resources": {CPU: int(row["cpu_milli"]), MEMORY_MB: int(row["memory_mib"])},
        "devices": [{"name": "gpu", "count": int(row["gpu"]), "resources": {GPU: 1000}}],
    }


def _pod(row: dict[str, str]) -> TraceShape:
    """Each GPU, or share of one, is a request group, so that one device must serve it."""
    gpus = {f"resources{number + 1}:{GPU}": int(row["gpu_milli"]) for number in range(int(row["num_gpu"]))}
    return TraceShape({CPU: int(row["cpu_milli"]), MEMORY_MB: int(row["memory_mib"])}, gpus)


def _inflated(pods: Sequence[TraceShape], demand: float, chance: random.Random) -> Iterator[Arrival]:
    """The list shuffled, then pods drawn from it, until they ask for `demand`. None of them ever leaves."""
    waiting = chance.sample(pods, len(pods))
    while demand > 0:
        pod = waiting.pop() if waiting else chance.choice(pods)
        demand -= sum(pod.extra_specs.values())
        yield Arrival(0, None, pod)


def decision(args: argparse.Namespace) -> None:
    print(f"policy  CPU ms for a decision at {args.nodes} nodes: p50   mean    p99")
    for name in ("spread", "pack"):
        times = list(itertools.islice(_decision_times_ms(configured(name), args.nodes), args.decisions))
        p50, p99 = np.percentile(times, [50, 99])
        print(f"{name:6}  {p50:41.3f}  {statistics.mean(times):5.3f}  {p99:5.3f}", flush=True)


def _decision_times_ms(conf: cfg.ConfigOpts, nodes: int) -> Iterator[float]:
    """Of reserving one instance, with its alternates, while random departures keep 60% of the memory in use."""
    cache, policy, chance = (
        cache_of(uniform_fleet(nodes, 40, 128), conf),
        load_policy(conf).with_instant_builds(),
        random.Random(0),
    )
    shapes = [{VCPU: 2**power, MEMORY_MB: 2**power * each} for power in range(5) for each in (1024, 2048, 4096, 7168)]
    held, spare_mb, filled = [], 0.6 * nodes * 128 * 1024, False
    while True:
        key = str(uuid.UUID(int=chance.getrandbits(128)))
        request = Request((key,), chance.choice(shapes), claims=(key,))
        start = time.process_time()
        try:
            reserve.select_destinations(cache, policy, request, "", NOW, chance)
        except NoValidHost:
            continue
        if filled:
            yield 1000 * (time.process_time() - start)
        held.append(cache.claims[key])
        spare_mb -= request.resources[MEMORY_MB]
        while spare_mb < 0:
            leaving, filled = held.pop(chance.randrange(len(held))), True
            spare_mb += leaving.claim.resources[MEMORY_MB]
            cache.remove(leaving)
        cache.changes.clear()


def _node_size(text: str) -> tuple[int, int]:
    vcpus, ram_gb = map(int, text.split("x"))
    return vcpus, ram_gb


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("azure")
    part.add_argument("folder", type=Path)
    part.add_argument("--node", action="append", type=_node_size, metavar="VCPUSxGIB", help="default: 40x128")
    part.add_argument("--policy", action="append", choices=list(POLICIES))
    part.set_defaults(run=azure)
    part = parts.add_parser("openb")
    part.add_argument("folder", type=Path)
    part.add_argument("--list", action="append", choices=OPENB_LISTS)
    part.add_argument("--policy", action="append", choices=["bestfit", "pack"])
    part.add_argument("--seeds", type=int, default=10)
    part.set_defaults(run=openb)
    part = parts.add_parser("decision")
    part.add_argument("--nodes", type=int, default=10_000)
    part.add_argument("--decisions", type=int, default=10_000)
    part.set_defaults(run=decision)
    args = parser.parse_args(arguments)
    args.run(args)


if __name__ == "__main__":
    main()
