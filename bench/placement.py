"""The Resource View API beside the real Placement, on one MariaDB server, with the same providers.

Roost's providers are the nodes of a simulated agent, so that `select_destinations` can be timed as well.
Placement has two workers. It needs the peer that `make test-long` installs.
"""

import argparse
import contextlib
import http.client
import json
import math
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import sqlalchemy as sa

from roost.common import config
from roost.common.clients import SchedulerClient
from roost.common.context import Context, new_request_id
from roost.common.messaging import OsloBus
from roost.common.requests import Request
from roost.testing import wait_until
from tests.rig.deployment import Deployment
from tests.rig.ledger import new_id
from tests.rig.placement import Placement, View, written
from tests.rig.servers import MariaDB, RabbitMQ

NODE = {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}
SHAPE = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 20}
CANDIDATES = "/allocation_candidates?resources=" + ",".join(f"{name}:{amount}" for name, amount in SHAPE.items())
CALLERS = 8


@contextlib.contextmanager
def caller(url, token):
    """The plainest client there is, because it shares the machine with the servers."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)
    headers = {"X-Auth-Token": token, "OpenStack-API-Version": "placement 1.39", "Content-Type": "application/json"}

    def call(verb, path, body=None):
        connection.request(verb, path, body and json.dumps(body).encode(), headers)
        response = connection.getresponse()
        data = response.read()
        if response.status >= 300:
            raise RuntimeError(f"{verb} {path}: {response.status} {data[:300]}")
        return data

    with contextlib.closing(connection):
        yield call


def spans(action, seconds):
    """The time of each of the calls that fit in so many seconds, and of at least three."""
    found, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(found) < 3:
        action()
        found.append(time.perf_counter() - start)
    return found


def fill(database_url, keys):
    """Over HTTP, this would take longer than all the rest."""
    engine = sa.create_engine(database_url)
    with engine.begin() as db:
        classes = dict(db.exec_driver_sql("SELECT name, id FROM resource_classes").all())
        db.exec_driver_sql(
            "INSERT INTO resource_providers (id, uuid, name, generation, root_provider_id) VALUES (%s, %s, %s, %s, %s)",
            [(n, key, key, 1, n) for n, key in enumerate(keys, 1)],
        )
        db.exec_driver_sql(
            "INSERT INTO inventories (resource_provider_id, resource_class_id, total, reserved, min_unit, max_unit, "
            "step_size, allocation_ratio) VALUES (%s, %s, %s, %s, %s, %s, %s, %s)",
            [(n + 1, classes[c], total, 0, 1, total, 1, 1) for n in range(len(keys)) for c, total in NODE.items()],
        )
        db.exec_driver_sql("ANALYZE TABLE resource_providers, inventories")
    engine.dispose()


def candidates_ms(server, providers, seconds):
    with caller(*server) as call:
        first = json.loads(call("GET", f"{CANDIDATES}&limit=1000"))
        assert len(first["allocation_requests"]) == len(first["provider_summaries"]) == min(1000, providers)
        return 1000 * statistics.median(spans(lambda: call("GET", f"{CANDIDATES}&limit=1000"), seconds))


def writes_per_s(server, keys, seconds):
    def write(_):
        with caller(*server) as call:
            return spans(
                lambda: call("PUT", f"/allocations/{new_id()}", written({random.choice(keys): SHAPE})), seconds
            )

    with ThreadPoolExecutor(CALLERS) as threads:
        start = time.perf_counter()
        return sum(map(len, threads.map(write, range(CALLERS)))) / (time.perf_counter() - start)


def keep_reading(server, path, count):
    with caller(*server) as call:
        while True:
            call("GET", path)
            count.value += 1


def selections(scheduler, server, path, seconds):
    """The p50 and p99 of `select_destinations` in ms, and how many times `path` was read meanwhile."""
    processes = multiprocessing.get_context("spawn")
    count = processes.Value("i", 0)
    reader = processes.Process(target=keep_reading, args=(server, path, count), daemon=True)
    if path:
        reader.start()
        wait_until(lambda: count.value)
    before = count.value
    times = sorted(
        spans(lambda: scheduler.select_destinations(Context(new_request_id()), Request((new_id(),), SHAPE)), seconds)
    )
    if path:
        assert reader.is_alive(), "the reader failed"
        reader.terminate()
        reader.join()
    return *(1000 * times[math.ceil(share * len(times)) - 1] for share in (0.5, 0.99)), len(times), count.value - before


def measure(deployment, placement, providers, seconds):
    roost, peer = (deployment.urls["scheduler"], deployment.token), (placement.url, "admin")
    keys = [each["uuid"] for each in View(*roost).get("/resource_providers")["resource_providers"]]
    fill(placement.database_url, keys)
    print(f"| {len(keys):,} providers | Roost | Placement | Ratio | Target |\n|---|---|---|---|---|")
    ours, theirs = (candidates_ms(server, providers, seconds) for server in (roost, peer))
    print(f"| `allocation_candidates?limit=1000`, p50 | {ours:.1f} ms | {theirs:.0f} ms | {theirs / ours:.1f} | 30 |")
    ours, theirs = (writes_per_s(server, keys, seconds) for server in (roost, peer))
    print(f"| `PUT /allocations`, {CALLERS} callers | {ours:.0f}/s | {theirs:.0f}/s | {ours / theirs:.1f} | 8 |")
    print("\n| `select_destinations` beside | p50 | p99 (target: 100 ms) | Calls | Lists read |\n|---|---|---|---|---|")
    readers = {"no reader": None, "`limit=1000`": f"{CANDIDATES}&limit=1000", "no limit": CANDIDATES}
    with contextlib.closing(OsloBus(config.load([]), deployment.transport_url)) as bus:
        scheduler = SchedulerClient(bus)
        scheduler.select_destinations(Context(new_request_id()), Request((new_id(),), SHAPE))
        for name, path in readers.items():
            p50, p99, calls, lists = selections(scheduler, roost, path, seconds)
            print(f"| {name} | {p50:.1f} ms | {p99:.1f} ms | {calls} | {lists} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--providers", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    args = parser.parse_args()
    fleet = {"nodes": [{"name": "cn-{n}", "count": args.providers, "resources": NODE}]}
    with (
        tempfile.TemporaryDirectory() as folder,
        RabbitMQ() as broker,
        MariaDB() as database,
        Placement(database.new_url(), workers=2) as placement,
        Deployment(folder, broker.new_url(), database.new_url()) as deployment,
    ):
        measure(deployment.start_all(fleet, args.providers), placement, args.providers, args.seconds)


if __name__ == "__main__":
    main()
