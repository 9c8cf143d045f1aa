"""`select_destinations` over RabbitMQ, beside a call that does nothing and beside the real nova-scheduler.

Everything has its shipped defaults, commits are durable, and the nodes' reports run throughout. The caller is a
bare oslo.messaging client. It prints Markdown tables, and draws the plot.
"""

import argparse
import contextlib
import logging
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oslo_messaging
import psutil

from bench import empty_call, speed_report
from bench.cloud import NODE, SHAPE, await_nodes, fill
from bench.timing import p99, say, seconds
from tests.rig.deployment import Deployment, roost
from tests.rig.ledger import new_id
from tests.rig.servers import MariaDB, PostgreSQL, RabbitMQ, end

CALLERS = 24
ROUNDS = 4


def compare(calls):
    """Latency and rate of each call. They take turns, so that a change in the machine's speed falls on all."""
    spans, busy_s, each_round = {name: [] for name in calls}, dict.fromkeys(calls, 0), 500
    with ThreadPoolExecutor(CALLERS) as callers:

        def burst(call, count):
            for future in [callers.submit(call) for _ in range(count)]:
                future.result()

        for call in calls.values():
            burst(call, 4 * CALLERS)
        for _ in range(ROUNDS):
            for name, call in calls.items():
                spans[name] += [seconds(call) for _ in range(150)]
            for name, call in calls.items():
                busy_s[name] += seconds(lambda call=call: burst(call, each_round))
    return {
        name: {
            "p50_ms": 1000 * statistics.median(spans[name]),
            "p99_ms": 1000 * p99(spans[name]),
            "calls_per_s": ROUNDS * each_round / busy_s[name],
        }
        for name in calls
    }


def builds_per_s(cloud, batches=30):
    def build(number):
        rows = cloud.api.post("instances", body={"name": f"b{number}", "count": 100, "resources": SHAPE})
        done = cloud.api.await_instances([row["id"] for row in rows], lambda row: row["state"] in ("active", "error"))
        assert {row["state"] for row in done} == {"active"}

    with ThreadPoolExecutor(4) as callers:
        return 100 * batches / seconds(lambda: list(callers.map(build, range(batches))))


def restart_s(scheduler, select):
    time.sleep(5)  # for those that waited out the last restart
    scheduler.stop(signal.SIGKILL)
    return seconds(lambda: scheduler.start().expect() and select())


def idle_percent(daemon, span_s=20):
    process = psutil.Process(daemon.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(span_s)
    return 100 * (sum(process.cpu_times()[:2]) - before) / span_s


def measure(broker, database, nodes, full, *, whole):
    fleet = {"nodes": [{"name": "cn-{n}", "count": nodes, "resources": NODE}]}
    with contextlib.ExitStack() as stack:
        folder, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), broker.new_url()
        result = {"nodes": nodes, "full": full, "claims": fill(folder, fleet, nodes) if full else 0}
        cloud = stack.enter_context(Deployment(folder, url, database.new_url()))
        scheduler = cloud.add("scheduler")
        cloud.ready().add("agent", fleet=fleet)
        empty = subprocess.Popen([sys.executable, "-Wignore", "-m", "bench.empty_call", url], stdout=subprocess.PIPE)
        stack.callback(end, empty)
        empty.stdout.readline()
        await_nodes(cloud, nodes)
        transport = empty_call.transport(url)
        stack.callback(transport.cleanup)
        nothing, ask = (
            oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic=topic))
            for topic in (empty_call.TOPIC, "roost-scheduler")
        )

        def select(count=1):
            request = {"instances": [new_id() for _ in range(count)], "resources": SHAPE}
            return ask.call({"request_id": f"req-{new_id()}"}, "select_destinations", request=request)

        result |= compare({"empty": lambda: nothing.call({}, "nothing"), "roost": select})
        result["thousand_s"] = statistics.median(seconds(lambda: select(1000)) for _ in range(3))
        result["memory_mb"] = scheduler.memory_mb
        if whole:
            cloud.add("conductor")
            result["builds_per_s"] = builds_per_s(cloud.ready())
            result["restart_s"] = statistics.median(restart_s(scheduler, select) for _ in range(3))
        return result


def idle(broker, database):
    with tempfile.TemporaryDirectory() as folder, Deployment(folder, broker.new_url(), database.new_url()) as cloud:
        cloud.start_all({"nodes": [{"name": "cn-{n}", "count": 100, "resources": NODE}]}, 100)
        with ThreadPoolExecutor() as watchers:
            return dict(zip(cloud.daemons, watchers.map(idle_percent, cloud.daemons.values()), strict=True))


def beside_nova(broker, sizes):
    from bench import nova_scheduler  # it needs the peers

    found = {}
    with MariaDB() as database:
        for nodes in sizes:
            found[nodes] = nova_scheduler.measure(broker, database, nodes)
            say("Nova", nodes, found[nodes])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000, 10_000, 100_000])
    parser.add_argument("--fill", choices=["empty", "full", "both"], default="both")
    parser.add_argument(
        "--database", choices=["mariadb", "postgresql"], default="mariadb", help="Roost's; Nova has MariaDB"
    )
    parser.add_argument("--without-nova", action="store_true")
    parser.add_argument("--plot", metavar="FILE")
    args = parser.parse_args()
    logging.getLogger("oslo_messaging").setLevel(logging.ERROR)
    results, nova = [], {}
    with RabbitMQ() as broker:
        with {"mariadb": MariaDB, "postgresql": PostgreSQL}[args.database]() as database:
            for nodes in args.nodes:
                for full in {"empty": [False], "full": [True], "both": [False, True]}[args.fill]:
                    results.append(measure(broker, database, nodes, full, whole=nodes == 10_000))
                    say(results[-1])
            idleness = idle(broker, database)
        if not args.without_nova:
            nova = beside_nova(broker, [size for size in args.nodes if size <= 10_000])
    help_s = statistics.median(seconds(lambda: roost("--help")) for _ in range(9))
    print(speed_report.tables(results, nova, idleness, help_s))
    if args.plot:
        speed_report.plot(results, nova, args.plot)


if __name__ == "__main__":
    main()
