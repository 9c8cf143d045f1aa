"""An agent for each node, on a real broker: what each costs, and how long the fleet takes to start, audit and return.

Each agent has its own connections, journal and broker user, with the permissions of docs/security.md. They share a
few processes. One more runs as roost-agent, for the figures of a whole daemon. It exits 1 if an audit is not clean.
"""

import argparse
import collections
import contextlib
import json
import logging
import os
import re
import resource
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.cloud import private_cloud
from roost.agent.service import OPTIONS, AgentService
from roost.common import config, errors
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.messaging import OsloBus
from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.rig.needs import ROOT
from tests.rig.queues import queues_of
from tests.rig.servers import PostgreSQL, end

PER_PROCESS = 50
WAIT_S = 1200


class Cost(NamedTuple):
    memory_mb: float
    cpu_percent: float
    """Of one core."""


def fleet(name):
    return {"nodes": [{"name": name, "resources": {"VCPU": 64, "MEMORY_MB": 262144, "DISK_GB": 2000}}]}


def add_users(broker, vhost, names):
    """In one command, because each takes a second."""
    lines = re.findall(
        r"^rabbitmqctl set_\w*permissions -p roost cn1 (.*)", (ROOT / "docs/security.md").read_text(), re.M
    )
    general, topics = (
        ", ".join(f'binary:replace(<<{json.dumps(word)}>>, <<"cn1">>, U, [global])' for word in shlex.split(line))
        for line in lines
    )
    broker.control(
        "eval",
        f'M = rabbit_auth_backend_internal, V = <<"{vhost}">>, G = <<"guest">>, '
        f"[begin U = list_to_binary(N), ok = M:add_user(U, U, G), M:set_permissions(U, V, {general}, G), "
        f"M:set_topic_permissions(U, V, {topics}, G) end || N <- {json.dumps(names)}], ok.",
    )


def configure(cloud, name):
    (path := cloud.folder / f"{name}.yaml").write_text(json.dumps(fleet(name)))
    url = cloud.transport_url.replace("guest:guest", f"{name}:{name}")
    own = {"host": name, "state_path": cloud.folder / name, "transport_url": url}
    return write_config(cloud.folder / f"{name}.conf", {"DEFAULT": own, "agent": {"fleet": path}})


def host_agents(paths):
    """Load these agents, start them at a line of input, and run them until its end."""
    logging.basicConfig(level=logging.WARNING)
    # Real agents have machines of their own. Here their thousands of threads, waking to ask for the GIL, would starve
    # the broker as they reconnect.
    os.nice(19)
    sys.setswitchinterval(0.5)
    confs = [config.load(["--config-file", path], OPTIONS) for path in paths]
    agents = [AgentService(conf, OsloBus(conf)) for conf in confs]
    print("loaded", flush=True)
    sys.stdin.readline()
    with ThreadPoolExecutor(len(agents)) as threads:
        list(threads.map(AgentService.start, agents))
    sys.stdin.read()


def load_agents(cloud, names, stack):
    hosts, log = [], stack.enter_context(open(cloud.folder / "agents.log", "w"))  # noqa: SIM115
    for first in range(0, len(names), PER_PROCESS):
        paths = [configure(cloud, name) for name in names[first : first + PER_PROCESS]]
        command = [sys.executable, "-m", "bench.agents", "--host", *paths]
        hosts.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, cwd=ROOT))
        stack.callback(end, hosts[-1])
    if not all(host.stdout.readline() for host in hosts):
        sys.exit((cloud.folder / "agents.log").read_text())
    return hosts


def idle_costs(parts, span_s):
    """`parts` gives processes by name. Their children count too."""
    trees = {name: [psutil.Process(each.pid) for each in processes] for name, processes in parts.items()}
    for tree in trees.values():
        tree += [child for root in tree for child in root.children(recursive=True)]

    def total(name, measure):
        amount = 0
        for each in trees[name]:
            with contextlib.suppress(psutil.NoSuchProcess):
                amount += measure(each)
        return amount

    def cpu_s(name):
        return total(name, lambda each: sum(each.cpu_times()[:2]))

    before = {name: cpu_s(name) for name in trees}
    time.sleep(span_s)
    return {
        name: Cost(total(name, lambda each: each.memory_info().rss) / 2**20, 100 * (cpu_s(name) - used) / span_s)
        for name, used in before.items()
    }


def wake_ups(process):
    """How often each thread has gone to sleep. Threads that have ended are not counted."""
    counts = {}
    for path in Path(f"/proc/{process.pid}/task").glob("*/status"):
        with contextlib.suppress(OSError):
            counts[path] = int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", path.read_text(), re.M)[1])
    return collections.Counter(counts)


def await_return(url, names, nodes):
    """Return once every agent has answered a call, and the ledger has had a later report from each."""
    with contextlib.closing(OsloBus(url=url)) as via, ThreadPoolExecutor(16) as threads:

        def patiently(call):
            def attempt():
                with contextlib.suppress(errors.Unavailable):
                    return [call()]

            return wait_until(attempt, WAIT_S)[0]

        def sequences():
            pages = (nodes[first : first + 1000] for first in range(0, len(nodes), 1000))
            asks = (lambda page=page: SchedulerClient(via, 5).get_owners(Context(), page) for page in pages)
            return {node: owner.seq for ask in asks for node, owner in patiently(ask).items()}

        before = sequences()
        list(threads.map(lambda name: patiently(lambda: AgentClient(via, 15, name).report_now(Context())), names))
        wait_until(lambda: time.sleep(0.2) or all(seq > before[key] for key, seq in sequences().items()), WAIT_S)


def timed(what, work):
    start = time.monotonic()
    result = work()
    print(f"{what}: {time.monotonic() - start:.1f} s", flush=True)
    return result


def show_queues(broker, url):
    kinds = collections.Counter(each.kind for each in queues_of(broker, url).values())
    print(f"Queues: {kinds['quorum']} quorum, {kinds['classic']} classic", flush=True)


def show_costs(broker, alone, loaded, count):
    print(f"{'Idle':<16}{'MB':>8}{'MB/agent':>10}{'% core':>9}{'%/agent':>10}")
    for name, cost in loaded.items():
        memory, cpu = ((now - before) / count for now, before in zip(cost, alone[name], strict=True))
        print(f"{name:<16}{cost.memory_mb:>8.0f}{memory:>10.3f}{cost.cpu_percent:>9.2f}{cpu:>10.4f}")
    connections = sum(each.laddr.port == broker.port and bool(each.raddr) for each in psutil.net_connections("tcp4"))
    print(f"Connections to the broker: {connections}", flush=True)


def measure(broker, cloud, count, idle_s, stack):
    names, url = [f"cn-{number}" for number in range(count)], cloud.transport_url
    add_users(broker, url.rpartition("/")[2], names)
    cloud.start_all(fleet("whole"), nodes=1)
    hosts, whole = load_agents(cloud, names, stack), cloud.daemons["agent"].process
    parts = {name: [cloud.daemons[name].process] for name in ("scheduler", "conductor")}
    parts = {"broker": [broker.process], **parts, "agents": hosts}

    woken = wake_ups(whole)
    alone = idle_costs(parts | {"whole": [whole]}, idle_s)
    threads = wake_ups(whole)
    print(
        f"One idle roost-agent: {alone['whole'].memory_mb:.0f} MB, {alone['whole'].cpu_percent:.2f}% of a core, "
        f"{len(threads)} threads, {(threads - woken).total() / idle_s:.1f} wake-ups a second"
    )

    def start():
        for host in hosts:
            host.stdin.write(b"\n")
            host.stdin.flush()
        wait_until(lambda: time.sleep(0.5) or count < sum(each["state"] == "up" for each in nodes()), WAIT_S)

    def nodes():
        with contextlib.suppress(errors.Unavailable):
            return list(cloud.api.get_all("nodes"))
        return []

    timed(f"Starting {count} agents", start)
    time.sleep(idle_s / 4)
    show_costs(broker, alone, idle_costs(parts, idle_s), count)
    show_queues(broker, url)
    audits = [timed("An audit", lambda: cloud.api.get("audit"))]

    keys = [each["id"] for each in wait_until(nodes)]
    broker.stop()
    timed("The broker's own restart", broker.start)
    timed("From then until all have answered and reported", lambda: await_return(url, [*names, "agent"], keys))
    audits.append(cloud.api.get("audit"))
    show_queues(broker, url)
    differences = [each for audit in audits for each in audit["differences"]]
    print(f"Differences in the audits: {len(differences)}")
    return 1 if differences else 0


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--idle", type=float, default=60, help="seconds over which idle CPU is measured")
    parser.add_argument("--host", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.host:
        return host_agents(options.host)
    if options.agents < 1 or options.idle <= 0:
        parser.error("--agents and --idle must be above 0")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with (
        private_cloud(PostgreSQL) as (cloud, broker),
        contextlib.ExitStack() as stack,
    ):
        return measure(broker, cloud, options.agents, options.idle, stack)


if __name__ == "__main__":
    sys.exit(main())
