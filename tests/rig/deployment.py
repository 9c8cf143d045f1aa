"""Roost's daemons as separate processes, started as systemd would start them."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from roost.cli.client.conductor import Api
from roost.common.context import Role
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.http.tokens import Tokens
from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.rig.needs import ROOT
from tests.rig.ports import free_port
from tests.rig.servers import end

BIN = Path(sys.executable).parent
READY_S = 180


def roost(*arguments, env=None, timeout=120):
    """Run the installed `roost` command."""
    command = [BIN / "roost", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout)


def unit_environment(kind):
    """What the shipped systemd unit sets."""
    return dict(re.findall(r"(?m)^Environment=(\w+)=(\S*)$", (ROOT / f"etc/roost-{kind}.service").read_text()))


class Daemon:
    """One process, its log file, and systemd's end of its notify socket."""

    def __init__(self, command, log_path, env=None):
        self.command, self.log_path, self.env = [BIN / command[0], *map(str, command[1:])], log_path, env or {}
        self.process = None

    def start(self):
        address = f"roost-test-{uuid.uuid4()}"
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind(f"\0{address}")
        self._notices.settimeout(0.2)
        env = os.environ | {"NOTIFY_SOCKET": f"@{address}"} | self.env
        with open(self.log_path, "a") as log:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        return self

    def expect(self, notice="READY=1"):
        deadline = time.monotonic() + READY_S
        while True:
            alive = self.process.poll() is None
            try:
                if notice in self._notices.recv(4096).decode().split("\n"):
                    return self
            except TimeoutError:
                assert alive and time.monotonic() < deadline, f"no {notice} from {self.command}:\n{self.log[-3000:]}"

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(signal.SIGCONT)
        self._notices.close()
        end(self.process, how)
        return self.process.returncode

    @property
    def memory_mb(self):
        return psutil.Process(self.process.pid).memory_info().rss / 2**20

    @property
    def log(self):
        return self.log_path.read_text()


class Deployment:
    """A context manager. `add` daemons, and then `ready` waits for them all."""

    def __init__(self, folder, transport_url, database_url, settings=None, env=None):
        self.folder, self.transport_url, self.database_url = Path(folder), transport_url, database_url
        self.daemons, self.urls = {}, {}
        self._settings, self._env, self._starting = settings or {}, env, []

    def __enter__(self):
        database = Database(self.database_url)
        schema.sync(database)
        self.token = Tokens(database).create(f"test-{uuid.uuid4()}", Role.ADMIN)
        database.close()
        return self

    def __exit__(self, *_):
        for daemon in self.daemons.values():
            daemon.stop(signal.SIGKILL)

    def add(self, kind, name=None, fleet=None, settings=None, programs=BIN):
        """`kind` is scheduler, conductor or agent. A fleet is data. `programs` is the folder with its executable."""
        name = name or kind
        own = {"DEFAULT": {"host": name, "state_path": self.folder / name, "transport_url": self.transport_url}}
        if kind != "agent":
            address = f"127.0.0.1:{free_port()}"
            own |= {"database": {"connection": self.database_url}, kind: {"bind": address}}
            self.urls[name] = f"http://{address}"
        if fleet is not None:
            (self.folder / f"{name}.yaml").write_text(json.dumps(fleet))
            own["agent"] = {"fleet": f"{name}.yaml"}
        for layer in (self._settings, settings or {}):
            for section, options in layer.items():
                own.setdefault(section, {}).update(options)
        config = write_config(self.folder / f"{name}.conf", own)
        env = unit_environment(kind) | (self._env or {})
        daemon = Daemon([programs / f"roost-{kind}", "--config-file", config], self.folder / f"{name}.log", env)
        self.daemons[name] = daemon.start()
        self._starting.append(daemon)
        return daemon

    def ready(self, nodes=0):
        """Wait for the daemons, and until the conductor sees that many nodes up."""
        while self._starting:
            self._starting.pop().expect()
        if nodes:
            wait_until(lambda: sum(node["state"] == "up" for node in self.api.get_all("nodes")) >= nodes, READY_S)
        return self

    def start_all(self, fleet, nodes):
        self.add("scheduler")
        self.add("conductor")
        self.add("agent", fleet=fleet)
        return self.ready(nodes)

    @property
    def env(self):
        return {"ROOST_URL": self.urls["conductor"], "ROOST_TOKEN": self.token}

    @property
    def api(self):
        return Api(*self.env.values())
