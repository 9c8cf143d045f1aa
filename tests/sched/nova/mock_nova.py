"""A Nova made of SQLite tables and hand-built messages, on the fake transport."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import oslo_messaging
import pytest
from oslo_config import cfg

from roost.testing.cloud import write_config
from tests.rig.ledger import new_id
from tests.sched.nova.control_plane import http

TOKEN = "a-users-token"
STOCK = {"VCPU": 8, "MEMORY_MB": 16384, "DISK_GB": 100}
_API = {
    "cell_mappings": "uuid, name, database_connection, disabled",
    "host_mappings": "host",
    "aggregates": "uuid, name",
    "aggregate_hosts": "aggregate_id, host",
    "aggregate_metadata": "aggregate_id, key, value",
    "flavors": "name, vcpus, memory_mb, root_gb, ephemeral_gb, swap",
    "flavor_extra_specs": "flavor_id, key, value",
}
_CELL = {
    "services": "created_at, host, binary, disabled DEFAULT 0, disabled_reason, forced_down DEFAULT 0, last_seen_up",
    "compute_nodes": "created_at, updated_at, uuid, host, hypervisor_hostname, host_ip, hypervisor_type, "
    "hypervisor_version, cpu_info, supported_instances, numa_topology, pci_stats, stats, metrics",
    "instances": "uuid, node, task_state",
}


def obj(**fields):
    return {"nova_object.name": "Any", "nova_object.version": "1.0", "nova_object.data": fields}


def ago(seconds=0):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%F %T.%f")


def topology(*changes):
    """A cell of two shared and two dedicated CPUs for each map of fields."""
    cells = [
        {"id": n, "memory": 8192, "cpuset": [4 * n, 4 * n + 1], "pcpuset": [4 * n + 2, 4 * n + 3], "socket": n} | change
        for n, change in enumerate(changes)
    ]
    return json.dumps(obj(cells=[obj(**cell) for cell in cells]))


def group_of(policy, **fields):
    return {"uuid": new_id(), "policy": policy, **fields}


class MockNova:
    def __init__(self, folder, settings=None):
        self.folder, self.cells, self.nodes, self.exchange = folder, {}, {}, f"nova-{new_id()}"
        self._create("api", _API)
        self.add_cell("cell1")
        sections = {
            "DEFAULT": {"transport_url": "fake:/", "control_exchange": self.exchange, "service_down_time": 600},
            "api_database": {"connection": f"sqlite:///{folder}/api.db"},
            "database": {"connection": "sqlite://user@host/cell0"},
        }
        for section, options in (settings or {}).items():
            sections.setdefault(section, {}).update(options)
        self.sections = sections
        self.conf = write_config(folder / "nova.conf", sections)

    def connect(self, cloud):
        self.cloud = cloud
        transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), "fake:/")
        target = oslo_messaging.Target(exchange=self.exchange, topic="scheduler", version="4.5")
        self.client = oslo_messaging.get_rpc_client(transport, target, timeout=60)

    def sql(self, database, statement, *values):
        with closing(sqlite3.connect(self.folder / f"{database}.db", timeout=60)) as connection, connection:
            return connection.execute(statement, values).lastrowid

    def insert(self, database, table, **row):
        marks = ", ".join("?" * len(row))
        return self.sql(database, f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())

    def _create(self, database, tables):
        self.sql(database, "PRAGMA journal_mode=WAL")
        for table, columns in tables.items():
            self.sql(database, f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, deleted DEFAULT 0, {columns})")

    def add_cell(self, name):
        self._create(name, _CELL)
        self.cells[name], url = new_id(), f"{{scheme}}:///{self.folder}/{name}.db"
        self.insert("api", "cell_mappings", uuid=self.cells[name], name=name, database_connection=url, disabled=0)

    def add_host(self, host, cell="cell1", stock=STOCK, traits=(), mapped=True, **columns):
        key = self.nodes[host] = self.add_provider(f"{host}.node", stock, traits)
        names = {"uuid": key, "host": host, "hypervisor_hostname": f"{host}.node"}
        offers = {"supported_instances": '[["x86_64", "kvm", "hvm"]]'}
        self.insert(cell, "services", host=host, binary="nova-compute", created_at=ago(9000), last_seen_up=ago())
        self.insert(cell, "compute_nodes", created_at=ago(9000), **names, **offers | columns)
        if mapped:
            self.insert("api", "host_mappings", host=host)

    def update_node(self, host, column, value):
        self.sql("cell1", f"UPDATE compute_nodes SET {column} = ?, updated_at = ? WHERE host = ?", value, ago(), host)

    def add_provider(self, name, stock, traits=(), parent=None):
        key = self.view("POST", "/resource_providers", {"name": name, "parent_provider_uuid": parent})["uuid"]
        for custom in (each for each in stock if each.startswith("CUSTOM_")):
            self.view("PUT", f"/resource_classes/{custom}")
        inventories = {name: {"total": total} for name, total in stock.items()}
        for generation, (what, value) in enumerate({"inventories": inventories, "traits": list(traits)}.items()):
            body = {what: value, "resource_provider_generation": generation}
            self.view("PUT", f"/resource_providers/{key}/{what}", body)
        return key

    def add_aggregate(self, name, hosts, **metadata):
        key = new_id()
        number = self.insert("api", "aggregates", uuid=key, name=name)
        for host in hosts:
            self.insert("api", "aggregate_hosts", aggregate_id=number, host=host)
        for field, value in metadata.items():
            self.insert("api", "aggregate_metadata", aggregate_id=number, key=field, value=value)
        return key

    def view(self, method, path, body=None):
        headers = {"X-Auth-Token": self.cloud.token, "OpenStack-API-Version": "placement 1.36"}
        return http(method, f"{self.cloud.view_url}{path}", body, headers)

    def allocate(self, consumer, host, amounts):
        body = {"allocations": {self.nodes[host]: {"resources": amounts}}, "consumer_generation": None}
        self.view("PUT", f"/allocations/{consumer}", body | {"project_id": "p", "user_id": "u"})

    def held(self, consumer):
        hosts = {key: host for host, key in self.nodes.items()}
        allocations = self.view("GET", f"/allocations/{consumer}")["allocations"]
        return {hosts.get(key, key): each["resources"] for key, each in allocations.items()}

    def announce(self):
        """Nova's fanout, as a call, so that it has been dealt with on return."""
        self.client.call({}, "update_aggregates", aggregates=[])

    def select(self, instances=None, specs=None, image=None, flavor=None, group=None, destination=None, **fields):
        """The fields of each Selection, by instance."""
        instances = instances or [new_id()]
        size = {"name": "small", "vcpus": 2, "memory_mb": 1024, "root_gb": 10, "extra_specs": specs or {}}
        spec = obj(
            instance_uuid=instances[0],
            project_id="project",
            flavor=obj(**size | (flavor or {})),
            image=obj(id=new_id(), properties=obj(**image or {})),
            instance_group=group and obj(**group),
            requested_destination=destination and obj(**destination),
            **fields,
        )
        context = {"request_id": f"req-{new_id()}", "user_id": "user", "auth_token": TOKEN}
        arguments = {"instance_uuids": instances, "return_objects": True, "return_alternates": True}
        answers = self.client.call(context, "select_destinations", spec_obj=spec, **arguments)
        return [[selection["nova_object.data"] for selection in answer] for answer in answers]

    def offers(self, **request):
        """The chosen host and its alternates, in order of name. Nothing stays allocated."""
        instance = new_id()
        [answer] = self.select([instance], **request)
        self.view("DELETE", f"/allocations/{instance}")
        return sorted(selection["service_host"] for selection in answer)

    def hosts_for(self, count, **request):
        return sorted(answer[0]["service_host"] for answer in self.select([new_id() for _ in range(count)], **request))

    def refusal(self, **request):
        with pytest.raises(Exception, match="No valid host was found") as caught:
            self.select(**request)
        assert (caught.type.__module__, caught.type.__name__) == ("nova.exception", "NoValidHost")
        return str(caught.value)
