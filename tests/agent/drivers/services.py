"""A private libvirtd, a private podman store, a private Ironic and a mock Neutron."""

import contextlib
import grp
import itertools
import json
import os
import pwd
import shutil
import signal
import sqlite3
import subprocess
import tarfile
import tempfile
import urllib.error
import urllib.parse
import urllib.request
import uuid
from pathlib import Path

import psutil

from roost.testing.cloud import wait_until
from tests.rig.loopback import LoopbackServer, QuietHandler
from tests.rig.needs import need, peer
from tests.rig.ports import free_port
from tests.rig.servers import Server, end


class Libvirtd(Server):
    """In session mode, as an unprivileged user. Folders under `folder` are open to it and to the test."""

    LOG_FILE_BYTES, LOG_FILES = 200_000, 3
    """virtlogd's bounds on a console's log."""
    _virtlogd = None

    def prepare(self):
        self.program = need(shutil.which("libvirtd", path=f"{os.environ['PATH']}:/usr/sbin"), "libvirt-daemon")
        need(shutil.which("qemu-system-x86_64"), "qemu-system-x86")
        settings = self.folder / "config/libvirt"
        settings.mkdir(parents=True)
        (self.folder / "run").mkdir()
        # Two daemons with one UUID refuse to migrate.
        (settings / "libvirtd.conf").write_text(f'host_uuid = "{uuid.uuid4()}"\n')
        (settings / "virtlogd.conf").write_text(
            f"max_size = {self.LOG_FILE_BYTES}\nmax_backups = {self.LOG_FILES - 1}\n"
        )
        port = free_port()
        (settings / "qemu.conf").write_text(
            f'security_driver = "none"\nmax_core = 0\nmigration_port_min = {port}\nmigration_port_max = {port + 20}\n'
        )
        self.group = os.getegid()
        if os.geteuid() == 0:
            self.user, self.group = "nobody", pwd.getpwnam("nobody").pw_gid
            for path in (self.folder, *self.folder.rglob("*")):
                shutil.chown(path, self.user, grp.getgrgid(self.group).gr_name)
        self.folder.chmod(0o2770)
        places = {"HOME": "", "XDG_CONFIG_HOME": "config", "XDG_CACHE_HOME": "cache", "XDG_RUNTIME_DIR": "run"}
        self.env = {"PATH": "/usr/bin:/usr/sbin"} | {name: str(self.folder / place) for name, place in places.items()}
        self.uri = f"qemu+unix:///session?socket={self.folder}/run/libvirt/libvirt-sock"
        # libvirtd would start one by itself, which would outlive the tests.
        self._virtlogd = self.spawn([Path(self.program).with_name("virtlogd")])
        wait_until((self.folder / "run/libvirt/virtlogd-sock").exists)

    def spawn(self, command):
        identity = {"user": self.user, "group": self.group, "extra_groups": []} if self.user else {}
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env, **identity)

    def command(self):
        return [self.program]

    def answers(self):
        try:
            self.connect().close()
        except import_libvirt().libvirtError:
            return False
        return True

    def connect(self):
        return import_libvirt().open(self.uri)

    def new_folder(self):
        folder = self.folder / next(self._names)
        folder.mkdir()
        folder.chmod(0o2770)
        return folder

    def qemu(self, name):
        return psutil.Process(int((self.folder / f"run/libvirt/qemu/run/{name}.pid").read_text()))

    def clear(self):
        link = self.connect()
        for domain in link.listAllDomains():
            persistent = domain.isPersistent()
            with contextlib.suppress(import_libvirt().libvirtError):  # it is not running
                domain.destroy()
            if persistent:
                domain.undefineFlags(import_libvirt().VIR_DOMAIN_UNDEFINE_KEEP_NVRAM)
        for pool in link.listAllStoragePools():
            pool.destroy()
        link.close()

    def __exit__(self, *_):
        try:
            if self.process and self.process.poll() is None:
                self.clear()  # QEMU is no child of the daemon, and would outlive it
        finally:
            if self._virtlogd:
                end(self._virtlogd, signal.SIGKILL)
            super().__exit__()


def import_libvirt():
    try:
        import libvirt
    except ImportError:
        need(False, "libvirt-python")
    libvirt.registerErrorHandler(lambda *_: None, None)
    return libvirt


@contextlib.contextmanager
def podman_store():
    with tempfile.TemporaryDirectory(prefix="roost-") as folder:  # podman refuses a long path
        store = Podman(Path(folder))
        yield store
        store.clear()
        # After a container's end, conmon runs a podman command that writes in the store.
        wait_until(lambda: all(folder not in str(each.info["cmdline"]) for each in psutil.process_iter(["cmdline"])))


class Podman:
    """A store with one image, `sleeper`. `env` makes the podman command use it."""

    def __init__(self, folder):
        need(shutil.which("podman") and shutil.which("runc") and os.geteuid() == 0, "podman with runc, for root,")
        (folder / "storage.conf").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'
        )
        (folder / "containers.conf").write_text(
            '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\nlog_driver = "k8s-file"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\nlock_type = "file"\n'
            f'tmp_dir = "{folder}/tmp"\n[network]\nnetwork_config_dir = "{folder}/networks"\n'
        )
        self.env = {
            "CONTAINERS_CONF": str(folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        }
        self.archive = folder / "root.tar"
        with tarfile.open(self.archive, "w", dereference=True) as archive:
            archive.add(need(shutil.which("busybox"), "busybox-static"), "busybox")
        self.add_image("sleeper", 'CMD ["/busybox", "sleep", "600"]')

    def add_image(self, name, *instructions):
        """An image that has only /busybox."""
        self.run("import", *(f"--change={each}" for each in instructions), self.archive, name)

    def run(self, *arguments):
        done = subprocess.run(["podman", *arguments], env=os.environ | self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def clear(self):
        self.run("rm", "--all", "--force", "--time=0")


class Ironic(Server):
    """With fake hardware, and a mock Neutron for the network interface `flat`. Tests keep apart by their shard keys."""

    stop_signal = signal.SIGKILL
    neutron = None

    def __exit__(self, *_):
        super().__exit__()
        if self.neutron:
            self.neutron.__exit__()

    def prepare(self):
        self.bin = peer("ironic")
        self.neutron = Neutron()
        self.url = f"http://127.0.0.1:{self.port}"
        # Importing Ironic's options would open a socket to an outside address, to guess the machine's own.
        (self.folder / "sitecustomize.py").write_text(
            "from oslo_utils import netutils\n"
            "netutils.get_my_ipv4 = lambda: '127.0.0.1'\nnetutils.get_my_ipv6 = lambda: '::1'\n"
        )
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "PYTHONPATH": str(self.folder)}
        kinds = ("bios", "boot", "firmware", "inspect", "management", "power", "raid", "vendor")
        fakes = "".join(f"enabled_{kind}_interfaces = fake\n" for kind in kinds)
        (self.folder / "ironic.conf").write_text(
            "[DEFAULT]\nhost = localhost\nauth_strategy = noauth\nrpc_transport = none\n"
            f"enabled_hardware_types = fake-hardware\n{fakes}enabled_network_interfaces = noop,flat\n"
            "enabled_storage_interfaces = noop\nenabled_deploy_interfaces = fake,direct\n"
            "default_deploy_interface = fake\ndefault_network_interface = noop\n"
            f"state_path = {self.folder}\ntempdir = {self.folder}\n"
            f"[api]\nhost_ip = 127.0.0.1\nport = {self.port}\n"
            f"[database]\nconnection = sqlite:///{self.folder}/ironic.sqlite\nsqlite_synchronous = false\n"
            "[conductor]\nautomated_clean = false\n[dhcp]\ndhcp_provider = none\n"
            f"[deploy]\nhttp_url = {self.url}\nhttp_root = {self.folder}\n"
            f"[neutron]\nauth_type = none\nendpoint_override = {self.neutron.url}\n"
            f"cleaning_network = {self.neutron.add_network('cleaning')}\n"
            f"[oslo_concurrency]\nlock_path = {self.folder}\n"
        )
        self.run([self.bin / "ironic-dbsync", "--config-file", "ironic.conf", "create_schema"])

    def command(self):
        return [self.bin / "ironic", "--config-file", "ironic.conf"]

    def answers(self):
        try:
            return bool(self.call("GET", "drivers")["drivers"])
        except OSError:
            return False

    def call(self, method, path, body=None, version="1.82"):
        headers = {"Content-Type": "application/json", "X-OpenStack-Ironic-API-Version": version}
        data = None if body is None else json.dumps(body).encode()
        with _open(urllib.request.Request(f"{self.url}/v1/{path}", data, headers, method=method)) as answer:
            return json.loads(answer.read() or "null")

    def new_shard(self):
        return next(self._names)

    def enrol(self, name, shard, **fields):
        """Before version 1.11, a new machine is available at once."""
        key = self.call("POST", "nodes", {"driver": "fake-hardware"}, version="1.10")["uuid"]
        self.update(key, **{"name": name, "shard": shard, "resource_class": "gold"} | fields)
        return key

    def stored(self, key):
        """A machine's `instance_info`, with the config drive that the API masks."""
        with contextlib.closing(sqlite3.connect(self.folder / "ironic.sqlite", timeout=60)) as database:
            return json.loads(database.execute("select instance_info from nodes where uuid = ?", [key]).fetchone()[0])

    def update(self, key, **fields):
        self.call("PATCH", f"nodes/{key}", [{"op": "add", "path": f"/{k}", "value": v} for k, v in fields.items()])

    def change(self, key, what, target):
        wait_until(lambda: not self.call("GET", f"nodes/{key}")["reservation"])
        self.call("PUT", f"nodes/{key}/states/{what}", {"target": target})


class Neutron(LoopbackServer):
    """As much of Neutron's API as the driver and Ironic use. It keeps connections open, and counts them."""

    def __init__(self):
        super().__init__(_Network)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.networks, self.subnets, self.ports, self.connections = {}, {}, {}, set()
        self.hosts = itertools.count(2)

    def add_network(self, name, full=False):
        key = str(uuid.uuid4())
        self.networks[key] = {"id": key, "name": name, "project_id": "metal", "mtu": 1500, "full": full}
        self.subnets[key] = {"id": key, "ip_version": 4, "cidr": "192.0.2.0/24", "enable_dhcp": True}
        self.subnets[key] |= {"gateway_ip": "192.0.2.1", "host_routes": [], "dns_nameservers": []}
        return key

    def add_port(self, fields):
        addresses = [{"subnet_id": fields["network_id"], "ip_address": f"192.0.2.{next(self.hosts)}"}]
        port = {"id": str(uuid.uuid4()), "mac_address": "fa:16:3e:00:00:01", "fixed_ips": addresses} | fields
        self.ports[port["id"]] = port
        return port

    def ports_on(self, network):
        return [port for port in list(self.ports.values()) if port["network_id"] == network]

    def answer(self, method, path, query, body):
        if not path.startswith("/v2.0/"):
            link = {"rel": "self", "href": "/v2.0/"}
            return 200, {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
        kind, _, key = path.removeprefix("/v2.0/").partition("/")
        table = {"networks": self.networks, "subnets": self.subnets, "ports": self.ports}[kind]
        if method == "POST":
            if not body["port"].get("project_id"):
                return 400, {"NeutronError": {"message": "a port needs a project"}}
            if self.networks[body["port"]["network_id"]]["full"]:
                return 409, {"NeutronError": {"message": "no more IP addresses"}}
            return 201, {"port": self.add_port(body["port"])}
        if not key:
            wanted = [(name, value) for name, value in query if name != "fields"]
            return 200, {kind: [each for each in list(table.values()) if all(each.get(k) == v for k, v in wanted)]}
        if key not in table:
            return 404, {"NeutronError": {"message": f"{key} could not be found"}}
        if method == "DELETE":
            del table[key]
            return 204, None
        table[key].update(body.get("port", {}))
        return 200, {kind.removesuffix("s"): table[key]}


class _Network(QuietHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.connections.add(self)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self)

    def serve(self):
        url = urllib.parse.urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = self.server.answer(self.command, url.path, urllib.parse.parse_qsl(url.query), body)
        data = json.dumps(answer).encode() if answer else b""
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_DELETE = serve


class HttpRelay(LoopbackServer):
    """Stands before a service. `fails` says which paths get no answer from it, but the status `status`.

    The answer to the first request of each method in `loses` is replaced likewise, after the service has acted.
    """

    def __init__(self, target):
        super().__init__(_Forward)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_port}"
        self.paths, self.failures, self.authorization = [], 0, None
        self.fails, self.status = lambda path: False, 503
        self.loses = set()


class _Forward(QuietHandler):
    def forward(self):
        relay = self.server
        relay.paths.append(self.path)
        relay.authorization = self.headers["Authorization"]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if relay.fails(self.path):
            relay.failures += 1
            if relay.status:  # with none, the connection just closes
                self.send_error(relay.status)
            return
        try:
            request = urllib.request.Request(relay.target + self.path, body or None, self.headers, method=self.command)
            answer = _open(request)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            if self.command in relay.loses:
                relay.loses.remove(self.command)
                self.send_error(relay.status)
                return
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_PUT = do_PATCH = do_POST = do_DELETE = forward


def _open(request):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
