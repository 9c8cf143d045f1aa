"""A scheduler at ten times the rate that it can sustain, and its nodes' return after an outage of the broker.

Both are on real processes with the shipped defaults, and each lasts longer than a node may be silent. It exits 1 if
a node is counted as down, or if a build that was asked for meanwhile does not become active.
"""

import argparse
import collections
import contextlib
import json
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging

from bench import empty_call
from bench.cloud import NODE, SHAPE, nodes_up, private_cloud
from bench.timing import say, seconds
from roost.common import errors
from roost.common.db.engine import Database
from roost.sched.ledger.records import Heartbeat
from roost.sched.ledger.store import TABLES
from roost.testing import wait_until
from tests.rig.ledger import new_id
from tests.rig.servers import PostgreSQL

FACTOR = 10
DOWN_S = 180
"""The default `service_down_time`."""
SPAN_S = DOWN_S + 20
INSTANCES = 1000
"""In each request. With one, the broker and the callers would be overloaded long before the scheduler."""


class Callers:
    """Each request lacks room for its last instance, so it costs the whole work and leaves the ledger as it was."""

    def __init__(self, transport):
        self._client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic="roost-scheduler"))
        self._request = {"instances": [new_id() for _ in range(INSTANCES)], "resources": SHAPE | {"CUSTOM_RARE": 1}}
        self.spans = collections.defaultdict(list)

    def call(self):
        start, outcome = time.perf_counter(), "placed"
        try:
            self._client.call({"timeout_s": 60}, "select_destinations", request=self._request)
        except errors.Busy:
            outcome = "busy"
        except errors.NoValidHost:
            outcome = "decided"
        except (errors.Unavailable, oslo_messaging.MessagingTimeout):
            outcome = "timed out"
        self.spans[outcome].append(time.perf_counter() - start)

    def sustainable_rate(self, count=20):
        self.call()
        with ThreadPoolExecutor(4) as threads:
            rate = count / seconds(lambda: list(threads.map(lambda _: self.call(), range(count))))
        self.spans.clear()
        return rate

    def flood(self, rate):
        """Calls keep to the clock, whether or not the earlier ones have been answered."""
        start = time.monotonic()
        with ThreadPoolExecutor(500) as threads:
            for number in range(int(rate * SPAN_S)):
                time.sleep(max(0, start + number / rate - time.monotonic()))
                threads.submit(self.call)


def build(cloud, name):
    """Returns its state once it has settled, and how long that took."""
    start = time.monotonic()
    [row] = cloud.api.post("instances", body={"name": name, "resources": SHAPE})
    [row] = cloud.api.await_instances([row["id"]], lambda row: row["state"] in ("active", "error"))
    return row["state"], time.monotonic() - start


def last_heard(cloud):
    """When each node last reported. It is read from the tables, because an overloaded scheduler would say busy."""
    with contextlib.closing(Database(cloud.database_url)) as database, database.reading() as connection:
        rows = connection.execute(TABLES[Heartbeat].select()).all()
    return [json.loads(row.body)["heard_at"] for row in rows]


def overload(cloud, transport):
    callers, scheduler = Callers(transport), cloud.daemons["scheduler"]
    rate = callers.sustainable_rate()
    before, memory, oldest = scheduler.memory_mb, [], 0
    flooding = threading.Thread(target=callers.flood, args=(FACTOR * rate,))
    flooding.start()
    with ThreadPoolExecutor(10) as users:
        builds = []
        while flooding.is_alive():
            flooding.join(10)
            memory.append(scheduler.memory_mb)
            oldest = max(oldest, time.time() - min(last_heard(cloud)))
            if len(builds) < 10:
                builds.append(users.submit(build, cloud, f"during-{len(builds)}"))
    states, waits = zip(*(each.result() for each in builds), strict=True)
    print(
        f"Sustainable: {rate:.1f} requests a second for {INSTANCES} instances. At {FACTOR} times that for {SPAN_S} s:"
    )
    for outcome, spans in callers.spans.items():
        p99 = statistics.quantiles(spans, n=100, method="inclusive")[-1] if len(spans) > 1 else spans[0]
        print(f"- {outcome}: {len(spans) / SPAN_S:.1f} a second; p50 {statistics.median(spans):.3f} s, p99 {p99:.3f} s")
    half = len(memory) // 2
    print(f"- memory: {before:.0f} MB before; at most {max(memory[:half]):.0f}, then {max(memory[half:]):.0f} MB")
    print(f"- the longest silence of a node in the ledger: {oldest:.0f} s")
    print(f"- builds through the conductor: {collections.Counter(states)}; p50 {statistics.median(waits):.1f} s")
    return oldest < DOWN_S and set(states) == {"active"}


def outage(cloud, broker, nodes):
    scheduler = cloud.daemons["scheduler"]
    broker.stop()
    time.sleep(SPAN_S)
    broker.start()
    back = time.time()
    wait_until(lambda: time.sleep(0.05) or "the broker is available again" in scheduler.log, SPAN_S)
    fewest, most_mb = nodes, 0
    with ThreadPoolExecutor() as users:
        built = users.submit(build, cloud, "after")
        while min(last_heard(cloud)) < back and time.time() < back + SPAN_S:
            fewest, most_mb = min(fewest, nodes_up(cloud)), max(most_mb, scheduler.memory_mb)
            time.sleep(1)
        span_s, (state, wait_s) = time.time() - back, built.result()
    print(f"After {SPAN_S} s without the broker, all nodes had reported within {span_s:.0f} s:")
    print(f"- never fewer than {fewest:,.0f} of {nodes:,} were up; memory was at most {most_mb:.0f} MB")
    print(f"- a build was {state} after {wait_s:.1f} s")
    return fewest == nodes and state == "active"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    nodes = parser.parse_args().nodes
    fleet = {
        "nodes": [{"name": "cn-{n}", "count": nodes, "resources": NODE, "aggregates": ["all"]}],
        "pools": [{"name": "rare", "resources": {"CUSTOM_RARE": INSTANCES - 1}, "aggregates": ["all"]}],
    }
    with private_cloud(PostgreSQL) as (cloud, broker):
        cloud.start_all(fleet, nodes)
        transport = empty_call.transport(cloud.transport_url)
        say("overload")
        held = overload(cloud, transport)
        transport.cleanup()
        say("outage")
        return 0 if outage(cloud, broker, nodes) and held else 1


if __name__ == "__main__":
    sys.exit(main())
