"""Faults on real processes under load: 2 schedulers, 2 conductors, 3 agents, a broker and a database."""

import collections
import contextlib
import itertools
import random
import resource
import signal
import threading
import time

import psutil
import sqlalchemy as sa

from roost.cli.client.conductor import Api
from roost.common.db.engine import Database
from roost.common.errors import RoostError, Unavailable
from roost.sched.ledger.store import HEAD
from roost.testing import wait_until
from tests.rig.deployment import Deployment
from tests.rig.relay import Relay

SCHEDULERS, CONDUCTORS, AGENTS = ("scheduler", "scheduler-2"), ("conductor", "conductor-2"), ("a1", "a2", "a3")
SETTINGS = {
    "DEFAULT": {"report_interval": 3, "service_down_time": 60},
    "conductor": {"call_timeout": 5, "max_events": 10_000},
}
NODES_PER_AGENT = 10
POPULATION = 150
SETTLE_S = 180


class Load:
    """Builds and deletes without pause, and remembers what was acknowledged."""

    def __init__(self, apis, chance):
        self._apis, self._chance = apis, chance
        self._names = (f"vm{n}" for n in itertools.count())
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._run, args=(api,), daemon=True) for api in apis]
        self._lock = threading.Lock()
        self.alive, self.deleted, self.surprises = [], [], []

    def start(self):
        for thread in self._threads:
            thread.start()

    def stop(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def _run(self, api):
        while not self._stopping.wait(0.15):
            with self._lock:
                crowded = len(self.alive) > self._chance.randrange(POPULATION // 2, POPULATION)
                doomed = self.alive.pop(self._chance.randrange(len(self.alive))) if crowded else None
                name = next(self._names)
            try:
                if doomed:
                    self.deleted.append(api.delete("instances", doomed)["id"])
                else:
                    shape = {"VCPU": self._chance.choice([1, 2, 8]), "DISK_GB": 10}
                    body = {"name": name, "resources": shape, "count": self._chance.choice([1, 1, 1, 3])}
                    self.alive += [row["id"] for row in api.post("instances", body=body)]
            except Unavailable:
                continue
            except RoostError as error:
                self.surprises.append(f"{type(error).__name__}: {error.message}")


class Storm:
    """A context manager. Each method in `FAULTS` causes one fault, and ends it."""

    FAULTS = (
        "kill_scheduler",
        "kill_conductor",
        "kill_agent",
        "freeze_scheduler",
        "freeze_conductor",
        "freeze_agent",
        "freeze_with_the_head_row",
        "cut_connections",
        "fill_a_disk",
        "restart_database",
        "restart_broker",
    )

    def __init__(self, folder, broker, database, seed=0):
        self.folder, self.broker, self.database = folder, broker, database
        self.chance = random.Random(seed)
        self.done = collections.Counter()
        self.resumed_s = collections.defaultdict(list)
        """How long a new build took to become active, from the moment at which a scheduler died or froze."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._relays = [stack.enter_context(Relay(server.port)) for server in (self.broker, self.database)]
            self.database_url = self.database.new_url()
            urls = self._relays[0].before(self.broker.new_url()), self._relays[1].before(self.database_url)
            self.cloud = cloud = stack.enter_context(Deployment(self.folder, *urls, SETTINGS))
            for kind, names in (("scheduler", SCHEDULERS), ("conductor", CONDUCTORS)):
                for name in names:
                    cloud.add(kind, name)
            for name in AGENTS:
                nodes = {"name": f"{name}-{{n}}", "count": NODES_PER_AGENT, "resources": {"VCPU": 16}}
                pool = {"name": "ceph", "resources": {"DISK_GB": 100_000}, "aggregates": ["all"]}
                cloud.add("agent", name, {"nodes": [nodes | {"aggregates": ["all"]}], "pools": [pool]})
            cloud.ready(len(AGENTS) * NODES_PER_AGENT)
            self.load = Load([Api(cloud.urls[name], cloud.token) for name in CONDUCTORS], random.Random(1))
            self.load.start()
            stack.callback(self.load.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def strike(self, fault):
        getattr(self, fault)()
        self.done[fault] += 1

    def verdict(self):
        """Stop the load, let all settle with no operator, and return each broken promise."""
        self.load.stop()
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: time.sleep(0.5) or not self._problems(), SETTLE_S)
        died = [f"{name} exited" for name, daemon in self.cloud.daemons.items() if daemon.process.poll() is not None]
        return self._problems() + self.load.surprises + died

    def kill_scheduler(self):
        daemon = self._pick(SCHEDULERS)
        daemon.stop(signal.SIGKILL)
        self._time_a_build("killed")
        daemon.start().expect()

    def kill_conductor(self):
        self._kill(self._pick(CONDUCTORS))

    def kill_agent(self):
        self._kill(self._pick(AGENTS))

    def freeze_scheduler(self):
        self._freeze(self._pick(SCHEDULERS))

    def freeze_conductor(self):
        self._freeze(self._pick(CONDUCTORS))

    def freeze_agent(self):
        self._freeze(self._pick(AGENTS))

    def freeze_with_the_head_row(self):
        process = self._pick(SCHEDULERS).process
        with contextlib.closing(Database(self.database_url)) as database:

            def caught():
                process.send_signal(signal.SIGSTOP)
                if all(_head_is_locked(database) for _ in range(10)):
                    return True
                process.send_signal(signal.SIGCONT)
                return False

            wait_until(caught, SETTLE_S)
        self._time_a_build("frozen")
        process.send_signal(signal.SIGCONT)

    def cut_connections(self):
        self.chance.choice(self._relays).cut()
        self._pause()

    def fill_a_disk(self):
        """With no file allowed to grow, the journal's writes fail as they do on a full disk."""
        process = psutil.Process(self._pick(AGENTS).process.pid)
        limits = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        self._pause()
        process.rlimit(resource.RLIMIT_FSIZE, limits)

    def restart_database(self):
        self.database.stop()
        self.database.start()

    def restart_broker(self):
        self.broker.stop(self.chance.choice([signal.SIGTERM, signal.SIGKILL]))
        self.broker.start()
        self._time_a_build("broker back")

    def _pick(self, names):
        return self.cloud.daemons[self.chance.choice(names)]

    def _pause(self):
        time.sleep(self.chance.uniform(0.5, 3))

    def _kill(self, daemon):
        daemon.stop(signal.SIGKILL)
        daemon.start().expect()

    def _freeze(self, daemon):
        daemon.process.send_signal(signal.SIGSTOP)
        self._pause()
        daemon.process.send_signal(signal.SIGCONT)

    def _time_a_build(self, label):
        """Asks again each second, as a stream of users would, until one of the builds is active."""
        start, asked, api = time.monotonic(), [], self.cloud.api

        def served():
            with contextlib.suppress(Unavailable):
                if time.monotonic() - start >= len(asked):
                    body = {"name": f"probe-{time.monotonic_ns()}", "resources": {"VCPU": 1}}
                    asked.append(api.post("instances", body=body)[0]["id"])
                return any(row["state"] == "active" for row in api.post("instance-lookups", body={"instances": asked}))
            return False

        wait_until(lambda: time.sleep(0.1) or served(), SETTLE_S)
        self.resumed_s[label].append(time.monotonic() - start)
        self.load.alive += asked

    def _problems(self):
        try:
            instances = {row["id"]: row for row in self.cloud.api.get_all("instances")}
            nodes = self.cloud.api.get_all("nodes")
            differences = self.cloud.api.get("audit")["differences"]
        except Unavailable as error:
            return [error.message]
        return [
            *(f"{key} was acknowledged and is gone" for key in self.load.alive if key not in instances),
            *(f"{key} was deleted and is there" for key in self.load.deleted if key in instances),
            *(
                f"{row['name']} is {row['state']}: {row['reason']}"
                for row in instances.values()
                if row["state"] != "active" and not (row["state"] == "error" and row["reason"])
            ),
            *(f"{node['name']} is past capacity" for node in nodes if node["used"]["VCPU"] > node["capacity"]["VCPU"]),
            *(f"{node['name']} is {node['state']}" for node in nodes if node["state"] != "up"),
            *map(str, differences),
        ]


def _head_is_locked(database):
    with database.engine.connect() as connection:
        try:
            connection.execute(HEAD.select().with_for_update(nowait=True))
        except sa.exc.OperationalError:
            time.sleep(0.02)
            return True
    return False
