"""Replays a trace through conductor, scheduler and agent, as separate processes on RabbitMQ and PostgreSQL.

The trace's time is compressed: what happens at one instant is sent at once, departures first, and the next
instant begins when that has ended. Arrivals of one instant and shape share a request, unless --singly.
"""

import argparse
import collections
import itertools
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from roost.cli.replay.trace import read_trace
from roost.common.chunks import chunks
from tests.rig.deployment import Deployment
from tests.rig.servers import PostgreSQL, RabbitMQ

NODE = {"VCPU": 40, "MEMORY_MB": 131072}
CALLERS = 16


class Replay:
    def __init__(self, api, singly):
        self.api, self.singly = api, singly
        self.callers = ThreadPoolExecutor(CALLERS)
        self.names = (f"vm{n}" for n in itertools.count())
        self.departures = collections.defaultdict(list)
        self.counts, self.seconds = collections.Counter(), collections.Counter()

    def run(self, arrivals):
        for at, together in itertools.groupby(arrivals, lambda arrival: arrival.at):
            due = [key for when in [t for t in self.departures if t <= at] for key in self.departures.pop(when)]
            self.timed("delete", self.delete, due)
            self.timed("build", self.build, list(together))

    def timed(self, what, action, items):
        start = time.perf_counter()
        action(items)
        self.seconds[what] += time.perf_counter() - start
        self.counts[what] += len(items)

    def delete(self, ids):
        list(self.callers.map(lambda key: self.api.delete("instances", key), ids))
        self.api.await_instances(ids, lambda row: False)

    def build(self, arrivals):
        alike = collections.defaultdict(list)
        for arrival in arrivals:
            alike[id(arrival.demand)].append(arrival)
        batches = [batch for same in alike.values() for batch in chunks(same, 1 if self.singly else 100)]
        bodies = [{"name": next(self.names), "count": len(batch), **batch[0].demand._asdict()} for batch in batches]
        answers = self.callers.map(lambda body: self.api.post("instances", body=body), bodies)
        asked = {
            row["id"]: each
            for batch, rows in zip(batches, answers, strict=True)
            for each, row in zip(batch, rows, strict=True)
        }
        for row in self.api.await_instances(list(asked), lambda row: row["state"] in ("active", "error")):
            self.counts[row["state"]] += 1
            if (arrival := asked[row["id"]]).lifetime is not None:
                self.departures[arrival.at + arrival.lifetime].append(row["id"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace")
    parser.add_argument("--arrivals", type=int, default=20_000)
    parser.add_argument("--nodes", type=int, default=1104)
    parser.add_argument("--singly", action="store_true", help="one request for each arrival")
    args = parser.parse_args()
    arrivals = read_trace(args.trace)[: args.arrivals]
    with (
        RabbitMQ() as broker,
        PostgreSQL() as database,
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, broker.new_url(), database.new_url()) as cloud,
    ):
        cloud.start_all({"nodes": [{"name": "cn-{n}", "count": args.nodes, "resources": NODE}]}, args.nodes)
        replay = Replay(cloud.api, args.singly)
        replay.run(arrivals)
        audit = cloud.api.get("audit")
    counts, seconds = replay.counts, replay.seconds
    print(f"{counts['active']} active, {counts['error']} refused, {counts['delete']} deleted")
    for what in ("build", "delete"):
        print(f"{what}s: {counts[what] / seconds[what]:.0f} a second, over {seconds[what]:.0f} s")
    print(f"builds, with the time for deletes counted too: {counts['build'] / seconds.total():.0f} a second")
    print(f"audit: {audit['claims']} claims, {audit['instances']} instances, {len(audit['differences'])} differences")
    return 1 if audit["differences"] else 0


if __name__ == "__main__":
    sys.exit(main())
