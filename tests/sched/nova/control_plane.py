"""A real Nova's databases, configuration and processes, on loopback. The cloud test and the benchmark build on it."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import kombu
import sqlalchemy as sa

from roost.testing.cloud import write_config
from tests.rig.needs import peer
from tests.rig.servers import end
from tests.rig.settings import merged

WAIT_S = 240
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http(method, url, body=None, headers=None):
    headers = {"Accept": "application/json", "Content-Type": "application/json", "X-Auth-Token": "admin", **headers}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    try:
        with _OPENER.open(request, timeout=WAIT_S) as answer:
            return json.loads(answer.read() or "null")
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{method} {url}: {error.code} {error.read()[:400]}") from None


def placement(port, path, token="admin", method="GET"):
    headers = {"OpenStack-API-Version": "placement 1.36", "X-Auth-Token": token}
    return http(method, f"http://127.0.0.1:{port}{path}", None, headers)


def endpoint(port):
    url = f"http://127.0.0.1:{port}"
    return {"auth_type": "admin_token", "token": "admin", "endpoint": url, "endpoint_override": url}


def execute(url, statement, rows=None):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement), rows)
        return result.all() if result.returns_rows else None


def insert(url, table, rows):
    names, values = ", ".join(f"`{name}`" for name in rows[0]), ", ".join(f":{name}" for name in rows[0])
    execute(url, f"INSERT INTO {table} ({names}) VALUES ({values})", rows)


def consumers(transport_url, queue):
    with kombu.Connection(transport_url.replace("rabbit", "amqp", 1)) as broker:
        with contextlib.suppress(*broker.channel_errors):
            return broker.channel().queue_declare(queue, passive=True).consumer_count
        return 0


class ControlPlane:
    """A context manager with an API database and one cell. `settings` go into every nova.conf."""

    release = "openstack"
    """The peer that has Nova and Placement."""

    def __init__(self, folder, broker, database, settings):
        self.folder, self.database, self.settings = Path(folder), database, settings
        self.python = peer(self.release) / "python"
        self.processes = {}
        self.transport_url = broker.new_url()
        self.api_db, self.cell_db, self.placement_db = (self.new_database() for _ in range(3))
        self.conf = self.configure("nova", {"api_database": {"connection": self.api_db}}, self.in_cell(self.cell_db))
        placement_db = {"connection": self.placement_db, "sync_on_startup": True}
        write_config(self.folder / "placement.conf", {**self.access_settings(), "placement_database": placement_db})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(*self.processes)

    def access_settings(self):
        """How Placement checks its callers, and so Roost in its place."""
        return {"api": {"auth_strategy": "noauth2"}}

    def new_database(self):
        url = self.database.new_url()
        self.database.execute(f"ALTER DATABASE {url.rpartition('/')[2]} CHARACTER SET utf8")
        return url

    def in_cell(self, database_url):
        return {"database": {"connection": database_url}}

    def configure(self, name, *layers):
        state = self.folder / name
        state.mkdir()
        own = {"host": name, "my_ip": "127.0.0.1", "transport_url": self.transport_url, "state_path": state}
        sections = {"DEFAULT": own, "oslo_concurrency": {"lock_path": state}}
        return write_config(self.folder / f"{name}.conf", merged(sections, self.settings, *layers))

    def create_schemas(self):
        self.service_version = self.finish("sync", "sync", self.conf)["service_version"]
        self.map_cell("cell1", self.transport_url, self.cell_db)

    def map_cell(self, name, transport_url, database_url, key=None, disabled=False):
        urls = {"transport_url": transport_url, "database_connection": database_url}
        insert(
            self.api_db,
            "cell_mappings",
            [{"uuid": key or str(uuid.uuid4()), "name": name, "disabled": disabled, **urls}],
        )

    def start(self, name, *arguments):
        folders = ("OS_NOVA_CONFIG_DIR", "OS_PLACEMENT_CONFIG_DIR", "OS_KEYSTONE_CONFIG_DIR", "TMPDIR", "HOME")
        env = os.environ | dict.fromkeys(folders, str(self.folder)) | {"no_proxy": "*", "EVENTLET_NO_GREENDNS": "yes"}
        command = [self.python, "-P", Path(__file__).with_name("peer.py"), *map(str, arguments)]
        with open(self.folder / f"{name}.log", "w") as log:
            self.processes[name] = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def start_service(self, name, kind, conf=None):
        self.start(name, "run", f"nova.cmd.{kind}", "--config-file", conf or self.conf)

    def finish(self, name, *arguments):
        """Run to the end, and return the JSON of the last line that has any."""
        self.start(name, *arguments)
        assert self.processes[name].wait(2 * WAIT_S) == 0, self.log(name)[-3000:]
        del self.processes[name]
        lines = [line for line in self.log(name).splitlines() if line.startswith(("{", "["))]
        return json.loads(lines[-1]) if lines else None

    def client(self, job, **arguments):
        (self.folder / "job.json").write_text(json.dumps([job, arguments]))
        return self.finish("client", "client", self.conf, self.folder / "job.json")

    def kill(self, *names):
        for name in names:
            end(self.processes.pop(name), signal.SIGKILL)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def until(self, probe, wanted=True, seconds=WAIT_S):
        """Poll until `probe` gives `wanted`. It gives up at once if a service has died."""
        deadline = time.monotonic() + seconds
        while True:
            for name, process in self.processes.items():
                assert process.poll() is None, f"{name} has ended:\n{self.log(name)[-3000:]}"
            try:
                got = probe()
            except OSError as error:
                got = error
            if got == wanted:
                return
            assert time.monotonic() < deadline, f"got {got!r}, wanted {wanted!r}"
            time.sleep(0.2)
