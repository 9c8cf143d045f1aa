"""A small, real Nova cloud: nova-api, two cells and four nova-computes with a fake driver.

It starts on nova-scheduler and Placement. There is no Keystone, and one stub stands for Glance and Neutron.
"""

import contextlib
import json
import uuid

from roost.testing.cloud import write_config
from tests.rig.deployment import Deployment, roost
from tests.rig.loopback import LoopbackServer, QuietHandler
from tests.rig.ports import free_port
from tests.sched.nova.control_plane import ControlPlane, consumers, endpoint, execute, http, insert, placement

HOSTS = ["compute1", "compute2", "compute3"]
FAR_HOST = "compute4"
"""It is alone in the second cell, which starts disabled."""
HOST = "OS-EXT-SRV-ATTR:host"
SMALL = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
LARGE = {"VCPU": 2, "MEMORY_MB": 2048, "DISK_GB": 4}
FLAVORS = {
    "small": (SMALL, {}),
    "large": (LARGE, {}),
    "huge": (SMALL | {"VCPU": 100_000}, {}),
    "pinned": (LARGE, {"hw:cpu_policy": "dedicated"}),
    "pinned3": (LARGE | {"VCPU": 3}, {"hw:cpu_policy": "dedicated"}),
}
IMAGE, OTHER_IMAGE, ARM_IMAGE = (str(uuid.UUID(int=number)) for number in (1, 2, 3))
_IMAGE = {"name": "image", "status": "active", "size": 1, "min_ram": 0, "min_disk": 0, "visibility": "public"}
_IMAGE |= {"id": IMAGE, "disk_format": "raw", "container_format": "bare"}
_FILTERS = {
    "request_id": "compute_req_id:ComputeReqIdMiddleware",
    "faults": "openstack:FaultWrapper",
    "identity": "auth:NovaKeystoneContext",
}
_PASTE = {
    "composite:osapi_compute": {"use": "call:nova.api.openstack.urlmap:urlmap_factory", "/v2.1": "api"},
    "pipeline:api": {"pipeline": " ".join([*_FILTERS, "router"])},
    "app:router": {"paste.app_factory": "nova.api.openstack.compute:APIRouterV21.factory"},
    **{f"filter:{name}": {"paste.filter_factory": f"nova.api.{path}.factory"} for name, path in _FILTERS.items()},
}


class _Stub(QuietHandler):
    """A Glance that has every image, and a Neutron that has nothing."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        version, noun, key, *_ = [*self.path.partition("?")[0].split("/")[1:], "", ""]
        if version == "v2.0":
            body = {noun.replace("-", "_"): []}
        elif noun == "schemas":
            body = {"name": "image", "properties": {name: {} for name in _IMAGE}}
        else:
            body = _IMAGE | {"id": key or IMAGE} | ({"hw_architecture": "aarch64"} if key == ARM_IMAGE else {})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = answer


class Cloud(ControlPlane):
    """Whichever of Placement and Roost listens on `placement_port` is the one that Nova uses."""

    scheduler_names = ("roost",)
    """Of Roost's schedulers. All take Nova's calls, and the first has Placement's port."""
    token = "admin"
    """An admin's, for Placement and the Resource View API."""

    def __init__(self, folder, broker, database, stub_port, deployment):
        self.api_port, self.placement_port, self.deployment = free_port(), free_port(), deployment
        compute = {"compute_driver": "fake.TestDriver", "update_resources_interval": 10, "periodic_fuzzy_delay": 0}
        settings = {
            "DEFAULT": compute | {"allow_resize_to_same_host": True, "service_down_time": 300},
            "compute": {"consecutive_build_service_disable_threshold": 0},
            "conductor": {"workers": 1},
            "scheduler": {"workers": 1},
            "quota": dict.fromkeys(("instances", "cores", "ram", "server_groups"), -1),
            "placement": endpoint(self.placement_port),
            "neutron": endpoint(stub_port),
            "glance": {"endpoint_override": f"http://127.0.0.1:{stub_port}"},
        }
        super().__init__(folder, broker, database, settings | self.nova_settings())

    def nova_settings(self):
        """Sections that replace those of every nova.conf."""
        return {}

    def roost_settings(self):
        """Sections for each of Roost's daemons."""
        return self.access_settings()

    def start_api(self):
        self.start("api", "serve", "nova.wsgi.osapi_compute", self.api_port, 1, 8)

    def await_placement(self):
        self.until(lambda: bool(self.placement("/")))

    def start_all(self, far_transport_url):
        write_config(self.folder / "api-paste.ini", _PASTE)
        self.start("placement", "serve", "placement.wsgi.api", self.placement_port, 1, 8)
        self.create_schemas()
        far_db, far = self._copy_of_schema(), {"DEFAULT": {"transport_url": far_transport_url}}
        self.map_cell("cell2", far_transport_url, far_db, disabled=True)
        self.map_cell("cell0", "none:///", self._copy_of_schema(), key=str(uuid.UUID(int=0)))
        self.await_placement()
        self.start_service("conductor", "conductor")
        api_db = {"api_database": {"connection": self.api_db}}
        self.start_service("conductor2", "conductor", self.configure("cell2", far, api_db, self.in_cell(far_db)))
        self.start_service("scheduler", "scheduler")
        self.start_api()
        brokers = dict.fromkeys(HOSTS, self.transport_url) | {FAR_HOST: far_transport_url}
        for url in set(brokers.values()):
            self.until(lambda url=url: consumers(url, "conductor") > 0)
        for host, url in brokers.items():
            self.start_service(host, "compute", self.configure(host, {"DEFAULT": {"transport_url": url}}))
        insert(self.api_db, "host_mappings", [{"host": host, "cell_id": 1 + (host == FAR_HOST)} for host in brokers])
        self.until(lambda: self.nova("GET", "/flavors"), {"flavors": []})
        for name, (size, specs) in FLAVORS.items():
            amounts = {"vcpus": size["VCPU"], "ram": size["MEMORY_MB"], "disk": size["DISK_GB"]}
            self.nova("POST", "/flavors", {"flavor": {"id": name, "name": name, **amounts}})
            self.nova("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": specs})
        for host, url in brokers.items():
            self.until(lambda host=host, url=url: consumers(url, f"compute.{host}") > 0)
        self.until(lambda: consumers(self.transport_url, "scheduler") > 0)

    def _copy_of_schema(self):
        url = self.new_database()
        for (table,) in execute(self.cell_db, "SHOW TABLES"):
            execute(url, f"CREATE TABLE {table} LIKE {self.cell_db.rpartition('/')[2]}.{table}")
        return url

    def command(self, *arguments, env=None):
        """Run `roost`, by default as an admin. The first call starts a conductor."""
        if "roost-conductor" not in self.deployment.daemons:
            self.deployment.add("conductor", "roost-conductor", settings=self.roost_settings()).expect()
        url = {"ROOST_URL": self.deployment.urls["roost-conductor"]}
        return roost(*arguments, env=url | (env or {"ROOST_TOKEN": self.conductor_token}))

    @property
    def conductor_token(self):
        return self.deployment.token

    def placement(self, path, method="GET"):
        return placement(self.placement_port, path, self.token, method)

    def nova(self, method, path, body=None):
        who = {"X-User-Id": "b" * 32, "X-Project-Id": "a" * 32, "X-Roles": "admin,member,reader"}
        url = f"http://127.0.0.1:{self.api_port}/v2.1{path}"
        return http(method, url, body, {"OpenStack-API-Version": "compute 2.94", **who})

    def held(self, consumer):
        names = {each["uuid"]: each["name"] for each in self.placement("/resource_providers")["resource_providers"]}
        allocations = self.placement(f"/allocations/{consumer}")["allocations"]
        return {names[key]: allocation["resources"] for key, allocation in allocations.items()}

    def holds(self, consumer, wanted):
        self.until(lambda: self.held(consumer), wanted, 60)

    def group(self, policy="anti-affinity"):
        body = {"server_group": {"name": policy, "policy": policy}}
        return self.nova("POST", "/os-server-groups", body)["server_group"]["id"]

    def create(self, flavor="small", count=1, group=None, **fields):
        server = {"name": "vm", "imageRef": IMAGE, "flavorRef": flavor, "networks": "none", "min_count": count}
        body = {"server": server | fields | {"return_reservation_id": True}}
        reply = self.nova("POST", "/servers", body | {"os:scheduler_hints": {"group": group} if group else {}})
        return [
            each["id"] for each in self.nova("GET", f"/servers?reservation_id={reply['reservation_id']}")["servers"]
        ]

    def settled(self, server, status=None):
        """The server, once its task has ended."""

        def idle():
            shown.update(self.nova("GET", f"/servers/{server}")["server"])
            return shown["status"] != "BUILD" and not shown["OS-EXT-STS:task_state"]

        shown = {}
        self.until(idle, seconds=90)
        assert shown["status"] == (status or shown["status"]), shown.get("fault")
        return shown

    def boot(self, **options):
        """The host of each new server."""
        return {server: self.settled(server, "ACTIVE")[HOST] for server in self.create(**options)}

    def refusal(self, **options):
        """The message that Nova stores for a boot that finds no host."""
        servers = self.create(**options)
        messages = [self.settled(server, "ERROR")["fault"]["message"] for server in servers]
        assert not any(map(self.held, servers))
        assert messages[0].startswith("No valid host was found.")
        return messages[0]

    def builds(self, server):
        """How many times a nova-compute has tried to build it."""
        path = f"/servers/{server}/os-instance-actions"
        [action] = self.nova("GET", path)["instanceActions"]
        events = self.nova("GET", f"{path}/{action['request_id']}")["instanceAction"]["events"]
        return sum(event["event"] == "compute__do_build_and_run_instance" for event in events)

    def act(self, server, action, body=None):
        self.nova("POST", f"/servers/{server}/action", {action: body})

    def migration(self, server, status):
        """The id of the server's last migration, once that has this status."""

        def last():
            return self.nova("GET", f"/os-migrations?instance_uuid={server}")["migrations"][:1]

        self.until(lambda: [each["status"] for each in last()], [status], 90)
        return last()[0]["uuid"]

    def set_service(self, host, **change):
        [service] = self.nova("GET", f"/os-services?binary=nova-compute&host={host}")["services"]
        self.nova("PUT", f"/os-services/{service['id']}", change)

    def delete_servers(self):
        for server in self.nova("GET", "/servers")["servers"]:
            self.nova("DELETE", f"/servers/{server['id']}")
        self.until(lambda: self.nova("GET", "/servers")["servers"], [], 90)


@contextlib.contextmanager
def running_cloud(folder, broker, database, kind=Cloud):
    with LoopbackServer(_Stub) as stub:
        with (
            Deployment(folder, broker.new_url(), database.new_url(), env={"no_proxy": "*"}) as ours,
            kind(folder, broker, database, stub.server_port, ours) as cloud,
        ):
            cloud.start_all(broker.new_url())
            yield cloud
        stub.shutdown()
