"""The faults that the fault run causes in processes, connections and disks."""

import collections
import contextlib
import resource
import signal
import time

import psutil
import sqlalchemy as sa

from roost.common.db.engine import Database
from roost.common.errors import Unavailable
from roost.sched.ledger.store import HEAD
from roost.testing import wait_until
from tests.system.storm_operator import SETTLE_S

SCHEDULERS, CONDUCTORS, AGENTS = ("scheduler", "scheduler-2"), ("conductor", "conductor-2"), ("a1", "a2", "a3")


class Faults:
    """Each method in `NAMES` causes one fault, and ends it."""

    NAMES = (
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

    def __init__(self, cloud, load, broker, database, database_url, relays, chance):
        self.cloud, self.load, self.broker, self.database, self.chance = cloud, load, broker, database, chance
        self._database_url, self._relays = database_url, relays
        self.resumed_s = collections.defaultdict(list)
        """How long a new build took to become active, from the moment at which a scheduler died or froze."""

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
        with contextlib.closing(Database(self._database_url)) as database:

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
                    body = {"name": f"probe-{time.monotonic_ns()}", "resources": {"VCPU": 1, "DISK_GB": 10}}
                    asked.extend(self.load.build(api, body))
                return not self.load.disks.keys().isdisjoint(asked) or any(
                    row["state"] == "active" for row in api.look_up(asked)
                )
            return False

        wait_until(lambda: time.sleep(0.1) or served(), SETTLE_S)
        self.resumed_s[label].append(time.monotonic() - start)


def _head_is_locked(database):
    with database.engine.connect() as connection:
        try:
            connection.execute(HEAD.select().with_for_update(nowait=True))
        except sa.exc.OperationalError:
            time.sleep(0.02)
            return True
    return False
