"""Faults on real processes under load: 2 schedulers, 2 conductors, 3 agents, a broker and a database."""

import collections
import contextlib
import random
from pathlib import Path

from roost.cli.client.conductor import Api
from roost.common.errors import Unavailable
from tests.rig.backups import Backup
from tests.rig.deployment import Deployment
from tests.rig.relay import Relay
from tests.system import storm_load, storm_operator, storm_verdict
from tests.system.machines import POOLS, Machines
from tests.system.storm_faults import AGENTS, CONDUCTORS, SCHEDULERS, Faults
from tests.system.storm_operator import Operator, patiently

SETTINGS = {
    "DEFAULT": {"report_interval": 3, "service_down_time": 60},
    "conductor": {"call_timeout": 5, "max_events": 10_000},
}
NODES_PER_AGENT = 6


def fleet_of(agent):
    """Half of the nodes have disks of their own, and half share a pool with those of the other agents."""
    resources = {"VCPU": 16, "PCPU": 16, "MEMORY_MB": 65536}
    node = {"count": NODES_PER_AGENT // 2, "numa": {"cells": 2, "threads": 2}}
    return {
        "nodes": [
            node | {"name": f"{agent}-local-{{n}}", "resources": resources | {"DISK_GB": 100_000}},
            node | {"name": f"{agent}-pooled-{{n}}", "resources": resources, "aggregates": ["pooled"]},
        ],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 100_000}, "aggregates": ["pooled"]}],
    }


class Storm:
    """A context manager. `strike` takes each name in `FAULTS`."""

    OPERATIONS = ("drain", "evacuate", "restore")
    FAULTS = (*Faults.NAMES, *OPERATIONS)

    def __init__(self, folder, broker, database, seed=0):
        self.folder, self._broker, self._database = Path(folder), broker, database
        self.chance = random.Random(seed)
        self.done = collections.Counter()
        self.machines = Machines(self.folder)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            servers = self._broker, self._database
            relays = [stack.enter_context(Relay(server.port)) for server in servers]
            self.database_url = self._database.new_url()
            urls = relays[0].before(self._broker.new_url()), relays[1].before(self.database_url)
            self.cloud = cloud = stack.enter_context(Deployment(self.folder, *urls, SETTINGS))
            for kind, names in (("scheduler", SCHEDULERS), ("conductor", CONDUCTORS)):
                for name in names:
                    cloud.add(kind, name)
            for name in AGENTS:
                cloud.add("agent", name, fleet_of(name), {"simulated": {"pool_path": self.folder / POOLS}})
            cloud.ready(len(AGENTS) * NODES_PER_AGENT)
            apis = [Api(cloud.urls[name], cloud.token) for name in CONDUCTORS]
            self.load = storm_load.Load(apis, random.Random(self.chance.random()), self.machines)
            self.faults = Faults(cloud, self.load, *servers, self.database_url, relays, self.chance)
            backup = Backup(self.database_url, self.folder / "dump")
            self.operator = Operator(cloud, self.load, self.machines, backup, self.chance)
            self.load.start()
            stack.callback(self.load.stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def succeeded(self):
        return self.load.succeeded.copy() + self.operator.succeeded

    def strike(self, fault):
        getattr(self.operator if fault in self.OPERATIONS else self.faults, fault)()
        self.done[fault] += 1

    def verdict(self):
        """Stop the load, let all settle with no operator, and return each broken promise."""
        with contextlib.suppress(TimeoutError):
            patiently(lambda: not self._never(storm_load.KINDS), "users to have done one of everything")
        self.load.stop()
        with contextlib.suppress(TimeoutError):
            patiently(lambda: not self.unrest(), "all to settle")
        damage = storm_verdict.damage(self.cloud.daemons, self.operator.discarded, self.machines)
        owed = [kind for fault in self.done for kind in storm_operator.OUTCOMES.get(fault, ())]
        return self.unrest() + damage + self.load.surprises + self._never((*storm_load.KINDS, *owed))

    def unrest(self):
        try:
            self.load.finish(self.cloud.api)
            return storm_verdict.unrest(self.cloud.api, self.load, self.machines)
        except Unavailable as error:
            return [error.message]

    def _never(self, kinds):
        return [f"no {kind} succeeded" for kind in kinds if not self.succeeded[kind]]
