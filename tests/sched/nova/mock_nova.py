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
    "flavors": "flavorid, name, vcpus, memory_mb, root_gb, ephemeral_gb, swap, is_public DEFAULT 1",
    "flavor_projects": "flavor_id, project_id",
    "instance_groups": "uuid, name, project_id",
    "instance_group_policy": "group_id, policy, rules",
    "instance_group_member": "group_id, instance_uuid",
    "request_specs": "instance_uuid, spec",
    "build_requests": "instance_uuid",
    "flavor_extra_specs": "flavor_id, key, value",
}
_CELL = {
    "services": "created_at, host, binary, disabled DEFAULT 0, disabled_reason, forced_down DEFAULT 0, last_seen_up, "
    "version DEFAULT 74",
    "compute_nodes": "created_at, updated_at, uuid, host, hypervisor_hostname, host_ip, hypervisor_type, "
    "hypervisor_version, cpu_info, supported_instances, numa_topology, pci_stats, stats, metrics",
    "instances": "hidden, created_at, deleted_at, uuid, display_name, project_id, host, node, vm_state, task_state, "
    "locked DEFAULT 0, image_ref DEFAULT 'image'",
    "instance_extra": "instance_uuid, numa_topology",
    "instance_info_caches": "instance_uuid, network_info",
    "instance_faults": "created_at, instance_uuid, message",
    "instance_actions": "request_id, instance_uuid",
    "instance_actions_events": "action_id, event, result, details",
    "migrations": "updated_at, uuid, instance_uuid, status, migration_type, source_node",
}
CELL0 = "00000000-0000-0000-0000-000000000000"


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


def spec_of(instance, specs=None, image=None, flavor=None, group=None, destination=None, **fields):
    size = {"name": "small", "vcpus": 2, "memory_mb": 1024, "root_gb": 10, "extra_specs": specs or {}}
    return obj(
        instance_uuid=instance,
        flavor=obj(**size | (flavor or {})),
        image=obj(id=CELL0, properties=obj(**image or {})),
        instance_group=group and obj(**group),
        requested_destination=destination and obj(**destination),
        **{"project_id": "project"} | fields,
    )


class MockNova:
    def __init__(self, folder, settings=None):
        self.folder, self.cells, self.nodes, self.exchange = folder, {}, {}, f"nova-{new_id()}"
        self._create("api", _API)
        self.add_cell("cell1")
        self.add_cell("cell0", CELL0)
        self.insert("cell0", "services", host="control", binary="nova-conductor")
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
        url = self.sections["DEFAULT"]["transport_url"]
        self.transport = transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), url)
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

    def add_cell(self, name, key=None):
        self._create(name, _CELL)
        self.cells[name], url = key or new_id(), f"{{scheme}}:///{self.folder}/{name}.db"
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

    def conf_with(self, **sections):
        """Another nova.conf, whose [placement] is the Resource View API that the mock reports to."""
        access = {"auth_type": "admin_token", "token": self.cloud.token, "endpoint": self.cloud.view_url}
        merged = {name: self.sections.get(name, {}) | sections.get(name, {}) for name in self.sections | sections}
        return write_config(self.folder / f"{new_id()}.conf", {"placement": access} | merged)

    def add_flavor(self, name, specs=None, projects=(), **columns):
        size = {"vcpus": 2, "memory_mb": 1024, "root_gb": 10, "swap": 0, "is_public": not projects}
        number = self.insert("api", "flavors", name=name, flavorid=f"id-{name}", **size | columns)
        for key, value in (specs or {}).items():
            self.insert("api", "flavor_extra_specs", flavor_id=number, key=key, value=value)
        for project in projects:
            self.insert("api", "flavor_projects", flavor_id=number, project_id=project)

    def add_group(self, name, policy, members=(), project="project", **rules):
        key = new_id()
        number = self.insert("api", "instance_groups", uuid=key, name=name, project_id=project)
        self.insert("api", "instance_group_policy", group_id=number, policy=policy, rules=json.dumps(rules))
        for member in members:
            self.insert("api", "instance_group_member", group_id=number, instance_uuid=member)
        return key

    def add_server(self, name, host, state="active", cell="cell1", holds=None, row=None, **request):
        """With a host, it has the allocation of its flavor there, unless `holds` says otherwise."""
        key = new_id()
        spec = spec_of(key, **request)
        self.insert("api", "request_specs", instance_uuid=key, spec=json.dumps(spec))
        place = {"host": host, "node": f"{host}.node"} if host else {}
        own = {"display_name": name, "project_id": request.get("project_id", "project"), "created_at": ago(60)}
        self.insert(cell, "instances", uuid=key, vm_state=state, **place | own | (row or {}))
        size = spec["nova_object.data"]["flavor"]["nova_object.data"]
        amounts = {"VCPU": size["vcpus"], "MEMORY_MB": size["memory_mb"], "DISK_GB": size["root_gb"]}
        if host and holds != {}:
            self.allocate(key, host, holds or amounts)
        return key

    def view(self, method, path, body=None):
        headers = {"X-Auth-Token": self.cloud.token, "OpenStack-API-Version": "placement 1.36"}
        return http(method, f"{self.cloud.view_url}{path}", body, headers)

    def allocate(self, consumer, host, amounts):
        """It adds to what the consumer has. `host` may also be a provider's id."""
        had = self.view("GET", f"/allocations/{consumer}")
        allocations = had["allocations"] | {self.nodes.get(host, host): {"resources": amounts}}
        body = {"allocations": allocations, "consumer_generation": had.get("consumer_generation")}
        self.view("PUT", f"/allocations/{consumer}", body | {"project_id": "p", "user_id": "u"})

    def held(self, consumer):
        hosts = {key: host for host, key in self.nodes.items()}
        allocations = self.view("GET", f"/allocations/{consumer}")["allocations"]
        return {hosts.get(key, key): each["resources"] for key, each in allocations.items()}

    def announce(self):
        """Nova's fanout, as a call, so that it has been dealt with on return."""
        self.client.call({}, "update_aggregates", aggregates=[])

    def select(self, instances=None, request_id=None, **request):
        """The fields of each Selection, by instance."""
        instances = instances or [new_id()]
        spec = spec_of(instances[0], **request)
        context = {"request_id": request_id or f"req-{new_id()}", "user_id": "user", "auth_token": TOKEN}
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
        if isinstance(caught.value, oslo_messaging.RemoteError):  # over a real broker, to a client that has no Nova
            assert caught.value.exc_type == "NoValidHost"
        else:
            assert (caught.type.__module__, caught.type.__name__) == ("nova.exception", "NoValidHost")
        return str(caught.value)
