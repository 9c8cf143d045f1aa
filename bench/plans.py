"""Plans for a snapshot of a real fleet: what they gain, their CPU time, and what they cost decisions meanwhile.

python -m bench.plans files SNAPSHOT... [--scale 10] [--swaps 1]
python -m bench.plans live SNAPSHOT [--scale 10]

A snapshot is an instance file with the columns node, VCPU and MEMORY_MB. Its nodes are alike, and a rack is 24 of them.
"""

import argparse
import contextlib
import csv
import gzip
import json
import random
import resource
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.cloud import await_nodes
from bench.timing import p99, seconds
from roost.agent.drivers.simulated.driver import SimulatedDriver
from roost.common.chunks import chunks
from roost.common.claims import Claim, Power
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.instances import InstanceState, Placing
from roost.common.messaging import OsloBus
from roost.common.orders import GuestSpec
from roost.common.requests import Request, Selection
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore
from tests.rig.deployment import Deployment, roost
from tests.rig.ledger import configured, new_id
from tests.rig.servers import PostgreSQL, RabbitMQ

NODE = (40, 131072)
RACK = 24


class Snapshot:
    """With a `scale`, it has that many copies of each node. `swaps` of instances, for each node, make them differ."""

    def __init__(self, path, scale, swaps):
        with gzip.open(path, "rt") as file:
            rows = [(row["node"], (int(row["VCPU"]), int(row["MEMORY_MB"]))) for row in csv.DictReader(file)]
        numbers = {name: int(name.rpartition("-")[2]) for name, _ in rows}
        self.scale, count = scale, max(numbers.values())
        self.names = [f"cn-{number + 1}" for number in range(count * scale)]
        self.rows = [[f"cn-{numbers[name] + copy * count}", need] for copy in range(scale) for name, need in rows]
        chance, free = random.Random(0), self.free_after([])
        for _ in range(swaps * len(self.names)):
            one, other = chance.choice(self.rows), chance.choice(self.rows)
            here = tuple(room + old - new for room, old, new in zip(free[one[0]], one[1], other[1], strict=True))
            there = tuple(room + old - new for room, old, new in zip(free[other[0]], other[1], one[1], strict=True))
            if one[0] != other[0] and min(*here, *there) >= 0:
                free[one[0]], free[other[0]], one[0], other[0] = here, there, other[0], one[0]

    @property
    def fleet(self):
        racks, resources = list(chunks(self.names, RACK)), dict(zip(("VCPU", "MEMORY_MB"), NODE, strict=True))
        return {
            "nodes": [{"names": some, "resources": resources, "aggregates": [f"r{n}"]} for n, some in enumerate(racks)],
            "aggregates": [{"name": f"r{n}", "metadata": {"rack": f"r{n}"}} for n in range(len(racks))],
        }

    def write(self, folder):
        """Returns the flags that name the files."""
        (folder / "fleet.yaml").write_text(json.dumps(self.fleet))
        lines = (f"{node},{cpus},{memory}\n" for node, (cpus, memory) in self.rows)
        (folder / "instances.csv").write_text("node,VCPU,MEMORY_MB\n" + "".join(lines))
        return "--fleet", folder / "fleet.yaml", "--instances", folder / "instances.csv"

    def free_after(self, moves):
        """By node. Each move must fit when it is made."""
        free, homes = dict.fromkeys(self.names, NODE), [node for node, _ in self.rows]

        def add(node, need, sign):
            free[node] = tuple(room + sign * amount for room, amount in zip(free[node], need, strict=True))
            assert min(free[node]) >= 0, f"{node} is past its capacity"

        for node, need in self.rows:
            add(node, need, -1)
        for move in moves:
            row = int(move["instance"]) - 1
            assert homes[row] == move["from"] != move["to"]
            add(move["to"], self.rows[row][1], -1)
            add(move["from"], self.rows[row][1], +1)
            homes[row] = move["to"]
        return free

    def outcome(self, words, answer):
        """What a plan gains, worked out here from its moves."""
        if "cases" in answer:
            cases = answer["cases"]
            safe, proved = sum(not each["stranded"] for each in cases), sum(each["proved"] for each in cases)
            stranded = sum(each["stranded"] for each in cases)
            return f"{safe} of {len(cases)} can be lost, {stranded} stranded, {proved} proved"

        def measure(free):
            if words[0] == "room":
                return sum(min(cpus // words[2], memory // words[4]) for cpus, memory in free.values())
            return sum(room == NODE for room in free.values())

        gain = measure(self.free_after(answer["moves"])) - measure(self.free_after([]))
        return answer["summary"] if words[0] == "balance" else f"{gain} in {len(answer['moves'])} moves"

    @property
    def plans(self):
        few, many = ("--max-moves", 200 * self.scale), ("--max-moves", 1100 * self.scale)
        return [
            ("room", "--vcpus", 8, "--ram", 57344, *few),
            ("room", "--vcpus", 16, "--ram", 114688, *few),
            ("consolidate", *few),
            ("consolidate", *many),
            ("consolidate",),
            ("balance",),
            ("lose", "--each", "node"),
            ("lose", "--each", "rack"),
        ]


def plan(*words, env=None):
    ran = roost("plan", *words, "-f", "json", env=env, timeout=600)
    assert ran.stdout, ran.stderr
    return json.loads(ran.stdout)


def children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def from_files(snapshot, folder):
    files = snapshot.write(folder)
    for words in snapshot.plans:
        start = children_cpu_s()
        answer = plan(*words, *files)
        print(f"| {' '.join(map(str, words))} | {snapshot.outcome(words, answer)} | {children_cpu_s() - start:.1f} s |")


def populate(snapshot, folder, database_url):
    """Give the agent the snapshot's guests, and the conductor their instances."""
    (folder / "fill.yaml").write_text(json.dumps(snapshot.fleet))
    settings = {"DEFAULT": {"state_path": folder / "agent"}, "agent": {"fleet": folder / "fill.yaml"}}
    instances = []
    with contextlib.closing(SimulatedDriver(configured(settings, [SimulatedDriver.options]))) as driver:
        ids = {spec.name: spec.id for spec in driver.nodes()}
        for number, (name, (cpus, memory)) in enumerate(snapshot.rows, 1):
            placing, node = Placing(resources={"VCPU": cpus, "MEMORY_MB": memory}), ids[name]
            claim = Claim(new_id(), new_id(), node, {node: placing.resources}, "default")
            driver.create(claim, GuestSpec("guest"))
            home = Selection(claim.id, node, name, claim.allocations, "agent", 1, 0, claim)
            fields = claim.instance, str(number), "default", "", "req", placing, InstanceState.ACTIVE
            instances.append(Instance(*fields, home=home, power=Power.RUNNING))
    with contextlib.closing(Database(database_url)) as database:
        for some in chunks(instances):
            InstanceStore(database, time.time).add(some)


def live(snapshot, folder):
    with (
        RabbitMQ() as broker,
        PostgreSQL() as server,
        Deployment(folder, broker.new_url(), server.new_url()) as cloud,
        contextlib.closing(OsloBus(url=cloud.transport_url)) as bus,
        ThreadPoolExecutor(1) as background,
    ):
        populate(snapshot, folder, cloud.database_url)
        cloud.start_all(snapshot.fleet, 0)
        await_nodes(cloud, len(snapshot.names))
        time.sleep(20 * snapshot.scale**0.7)  # the conductor reads every guest once

        def decide():
            time.sleep(0.05 * snapshot.scale**0.5)
            request = Request((new_id(),), {"MEMORY_MB": 1})
            return seconds(lambda: SchedulerClient(bus).select_destinations(Context(), request))

        print("| Plan | Takes | Decisions meanwhile: p50 | p99 |")
        for words in (snapshot.plans[1], snapshot.plans[3], snapshot.plans[-1]):
            quiet, start, busy = [decide() for _ in range(150)], time.monotonic(), []
            planning = background.submit(plan, *words, env=cloud.env)
            while not planning.done():
                busy.append(decide())
            planning.result()
            taken_s, slower = time.monotonic() - start, statistics.median(busy) / statistics.median(quiet)
            print(f"| {' '.join(map(str, words))} | {taken_s:.0f} s | {slower:.2f} | {p99(busy) / p99(quiet):.2f} |")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("how", choices=["files", "live"])
    parser.add_argument("snapshots", nargs="+", type=Path)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--swaps", type=int, default=0)
    args = parser.parse_args(arguments)
    for path in args.snapshots:
        snapshot = Snapshot(path, args.scale, args.swaps)
        print(f"{path.name}: {len(snapshot.names)} nodes, {len(snapshot.rows)} instances", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            (from_files if args.how == "files" else live)(snapshot, Path(folder))


if __name__ == "__main__":
    main()
