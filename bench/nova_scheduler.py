"""Times Nova's own client against nova-scheduler with Placement, and then against Roost on the same hosts.

Nova has its default filters and weighers, two workers of each service and warm caches, and so considers at most
1,000 hosts a request. No nova-compute runs: the hosts are rows, as idle ones would have written them.
"""

import argparse
import contextlib
import signal
import sys
import tempfile
import time
import uuid
from datetime import UTC, datetime

import psutil

from roost.common.db.engine import Database
from roost.common.resources import Inventory, Writer
from roost.sched.ledger.records import Provider
from roost.sched.ledger.store import LedgerStore
from tests.rig.deployment import Deployment
from tests.rig.ports import free_port
from tests.rig.servers import MariaDB, RabbitMQ
from tests.sched.nova.control_plane import ControlPlane, consumers, endpoint, execute, insert, placement

STOCK = {"VCPU": (64, 4.0), "MEMORY_MB": (262144, 1.0), "DISK_GB": (2048, 1.0)}
TRAITS = ("OWNER_NOVA", "COMPUTE_NODE")
WORKERS = 2
LOAD = {"calls": 200, "seconds": 15, "callers": 8}
COMPUTE_NODE = {
    "vcpus": 64,
    "memory_mb": 262144,
    "free_ram_mb": 262144,
    "host_ip": "127.0.0.1",
    "mapped": 1,
    **dict.fromkeys(("local_gb", "free_disk_gb", "disk_available_least"), 2048),
    **dict.fromkeys(("vcpus_used", "memory_mb_used", "local_gb_used", "current_workload", "running_vms"), 0),
    "cpu_allocation_ratio": 4.0,
    "ram_allocation_ratio": 1.0,
    "disk_allocation_ratio": 1.0,
    "hypervisor_type": "QEMU",
    "hypervisor_version": 8002000,
    "supported_instances": '[["x86_64", "kvm", "hvm"]]',
    "cpu_info": "{}",
    "stats": "{}",
    "metrics": "[]",
}


def add_to_nova(nova, hosts):
    now = datetime.now(UTC).replace(tzinfo=None)
    rows = [{"id": n, "host": host, "deleted": 0, "created_at": now, "updated_at": now} for n, host, _ in hosts]
    service = {"binary": "nova-compute", "topic": "compute", "version": nova.service_version, "last_seen_up": now}
    service |= {"report_count": 1, "disabled": 0, "forced_down": 0}
    insert(nova.api_db, "host_mappings", [{"cell_id": 1, "host": host} for _, host, _ in hosts])
    insert(nova.cell_db, "services", [row | service | {"uuid": str(uuid.uuid4())} for row in rows])
    names = [{"service_id": n, "hypervisor_hostname": host, "uuid": key} for n, host, key in hosts]
    insert(nova.cell_db, "compute_nodes", [row | COMPUTE_NODE | own for row, own in zip(rows, names, strict=True)])
    execute(nova.cell_db, "ANALYZE TABLE services, compute_nodes")


def add_to_placement(url, hosts):
    classes, traits = (dict(execute(url, f"SELECT name, id FROM {name}")) for name in ("resource_classes", "traits"))
    providers = [{"id": n, "root_provider_id": n, "uuid": key, "name": host, "generation": 1} for n, host, key in hosts]
    units = {"reserved": 0, "min_unit": 1, "step_size": 1}
    stock = [
        {"resource_class_id": classes[name], "total": total, "max_unit": total, "allocation_ratio": ratio, **units}
        for name, (total, ratio) in STOCK.items()
    ]
    insert(url, "resource_providers", providers)
    for table, rows in (
        ("inventories", stock),
        ("resource_provider_traits", [{"trait_id": traits[t]} for t in TRAITS]),
    ):
        insert(url, table, [{"resource_provider_id": n, **row} for n, _, _ in hosts for row in rows])
    execute(url, "ANALYZE TABLE resource_providers, inventories, resource_provider_traits")


def add_to_roost(url, hosts):
    stock = {
        name: Inventory(total, max_unit=total, allocation_ratio=ratio, writer=Writer.API)
        for name, (total, ratio) in STOCK.items()
    }

    def add(cache):
        for _, host, key in hosts:
            cache.put(Provider(key, host, key, None, 1, stock, dict.fromkeys(TRAITS, Writer.API), writer=Writer.API))

    with contextlib.closing(Database(url)) as database:
        store = LedgerStore(database)
        store.refresh()
        store.transact(add)


def is_idle(process):
    def cpu_s():
        return sum(sum(each.cpu_times()[:2]) for each in (parent, *parent.children(recursive=True)))

    parent = psutil.Process(process.pid)
    before = cpu_s()
    time.sleep(1)
    return cpu_s() - before < 0.05


@contextlib.contextmanager
def nova_with(broker, database, count):
    """Yields the control plane, with nova-scheduler ready, and its hosts."""
    hosts, port = [(n, f"host{n:05}", str(uuid.uuid4())) for n in range(1, count + 1)], free_port()
    settings = {
        "DEFAULT": {"service_down_time": 864000, "rpc_response_timeout": 300},
        "scheduler": {"workers": WORKERS},
        "placement": endpoint(port),
    }
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, broker, database, settings) as nova:
        nova.finish("schema", "run", "placement.cmd.manage", "--config-file", f"{folder}/placement.conf", "db", "sync")
        nova.start("placement", "serve", "placement.wsgi.api", port, WORKERS, 1)
        nova.create_schemas()
        nova.until(lambda: bool(placement(port, "/resource_classes/VCPU")))
        add_to_nova(nova, hosts)
        add_to_placement(nova.placement_db, hosts)
        nova.start_service("scheduler", "scheduler")
        nova.until(lambda: consumers(nova.transport_url, "scheduler"), WORKERS)
        nova.client("announce", hosts=[host for _, host, _ in hosts])
        nova.until(lambda: is_idle(nova.processes["scheduler"]))
        yield nova, hosts


def measure(broker, database, hosts):
    """nova-scheduler's `p50_ms`, `p99_ms` and `calls_per_s`. With few `samples`, the p99 is the slowest."""
    with nova_with(broker, database, hosts) as (nova, _):
        return nova.client("measure", **LOAD)


def compare(broker, database, count):
    with nova_with(broker, database, count) as (nova, hosts):
        theirs = nova.client("measure", **LOAD)
        nova.kill("scheduler", "placement")
        with Deployment(nova.folder, broker.new_url(), database.new_url()) as roost:
            add_to_roost(roost.database_url, hosts)
            roost.add("scheduler", "roost", settings={"nova": {"config_file": nova.conf}})
            roost.ready()
            return {"nova-scheduler": theirs, "Roost": nova.client("measure", **LOAD)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    hosts = parser.parse_args().hosts
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with RabbitMQ() as broker, MariaDB() as database:
        results = compare(broker, database, hosts)
    print(
        f"| {hosts:,} hosts | p50, ms | p99, ms | Samples | Calls/s, {LOAD['callers']} callers |\n|---|---|---|---|---|"
    )
    for name, row in results.items():
        print(f"| {name} | {row['p50_ms']:.1f} | {row['p99_ms']:.1f} | {row['samples']} | {row['calls_per_s']:.1f} |")
    theirs, ours = results.values()
    latency, rate = theirs["p50_ms"] / ours["p50_ms"], ours["calls_per_s"] / theirs["calls_per_s"]
    print(f"\nRoost answers {latency:.0f} times as fast, and serves {rate:.0f} times as many calls.")


if __name__ == "__main__":
    main()
