"""One project's p99, on a quiet cloud and while another sends its costliest requests or floods.

It runs on RabbitMQ and MariaDB with the shipped defaults, and on the fleet of `bench.costliest`, whose search gives the
requests. The noisy project has a member's token, and a process of its own.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import random
import threading
import time

from bench import costliest
from bench.cloud import await_nodes, fill, private_cloud
from bench.timing import p99, say, seconds
from roost.cli.client.conductor import Api
from roost.common.clients import SchedulerClient
from roost.common.context import Context, Role
from roost.common.db.engine import Database
from roost.common.errors import RoostError
from roost.common.http.tokens import Tokens
from roost.common.messaging import OsloBus
from roost.common.requests import Request
from roost.testing import wait_until
from tests.rig.ledger import new_id
from tests.rig.servers import MariaDB

PAUSE_S = 0.02
SEARCH_NODES = 1000


def explain(api, request):
    api.post("explain", body={key: value for key, value in request.items() if key != "count"})


def submit(api, request):
    return api.post("instances", body=request | {"name": f"n{new_id()}"})


def build_and_wait(api, request):
    api.await_instances([submit(api, request)[-1]["id"]])


def make_noise(url, token, send, requests, callers, answered):
    api, requests = Api(url, token), itertools.cycle(requests)

    def keep_sending():
        while True:
            with contextlib.suppress(RoostError):
                send(api, next(requests))
                answered.value += 1

    for _ in range(callers):
        threading.Thread(target=keep_sending).start()


def with_stored_group(api, request):
    if not (group := request.get("group")):
        return request
    body = {"name": f"g{new_id()}", "policy": group["policy"], "domain": group["domain"]}
    return request | {"group": api.post("groups", body=body)["id"]}


def noises(api, args):
    """By name: how each request is sent, the requests, and how many callers send them without pause."""
    rng = random.Random(args.seed)
    worst, batches = costliest.search(costliest.unlike_ledger(min(args.nodes, SEARCH_NODES), rng), rng, args.tries)
    requests = [with_stored_group(api, request) for request in (*(request for _, request in worst), *batches)]
    return {
        "explains its costliest requests": (explain, requests, 16),
        "builds its costliest requests": (build_and_wait, requests, 8),
        "floods with single builds": (submit, [costliest.PLAIN], 64),
        "floods with batches of 1,000": (submit, [costliest.PLAIN | {"count": 1000}], 8),
    }


def p99s(api, scheduler, samples):
    """Of a build until it is active, and of `select_destinations`."""

    def build():
        [row] = submit(api, costliest.PLAIN)
        wait_until(lambda: api.get("instances", row["id"])["state"] == "active", 300)

    def select():
        request = Request((new_id(),), costliest.PLAIN["resources"], project="quiet")
        scheduler.select_destinations(Context(f"req-{new_id()}", "quiet"), request)

    return [p99([time.sleep(PAUSE_S) or seconds(action) for _ in range(samples)]) for action in (build, select)]


def measure(cloud, scheduler, args):
    url, processes = cloud.urls["conductor"], multiprocessing.get_context("spawn")
    with contextlib.closing(Database(cloud.database_url)) as database:
        quiet_token, noisy_token = (Tokens(database).create(name, Role.MEMBER, name) for name in ("quiet", "noisy"))
    api, planned = Api(url, quiet_token), noises(Api(url, noisy_token), args)
    p99s(api, scheduler, 5)
    quiet = p99s(api, scheduler, args.samples)

    def show(name, spans, answered):
        cells = (f"{1000 * span:,.0f} ms | {span / base:.1f}" for span, base in zip(spans, quiet, strict=True))
        print(f"| {name} | {answered:,} | {' | '.join(cells)} |", flush=True)

    print("| The other project | Its requests | A build | Of quiet | `select_destinations` | Of quiet |")
    print("|---" * 6 + "|")
    show("is quiet", quiet, 0)
    for name, noise in planned.items():
        answered = processes.Value("i", 0, lock=False)
        noisy = processes.Process(target=make_noise, args=(url, noisy_token, *noise, answered))
        noisy.start()
        try:
            wait_until(lambda answered=answered: answered.value, 300)
            show(name, p99s(api, scheduler, args.samples), answered.value)
        finally:
            noisy.kill()
            noisy.join()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--full", action="store_true", help="with 20 claims on each node")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--tries", type=int, default=150, help="of the search")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(arguments)
    fleet = costliest.unlike_fleet(args.nodes)
    nodes = sum(entry["count"] for entry in fleet["nodes"])
    with (
        private_cloud(MariaDB, costliest.SETTINGS) as (cloud, _),
        contextlib.closing(OsloBus(url=cloud.transport_url)) as via,
    ):
        claims = fill(cloud.folder, fleet, nodes, costliest.NODE) if args.full else 0
        cloud.add("scheduler")
        cloud.add("conductor")
        cloud.ready().add("agent", fleet=fleet)
        await_nodes(cloud, nodes)
        say(f"{nodes:,} nodes, {claims:,} claims")
        measure(cloud, SchedulerClient(via), args)


if __name__ == "__main__":
    main()
