"""An empty Roost for each test, out of reach of the test's mocks. It reads the test's SQLite files.

Calls reach `NovaEndpoint` with no broker, and Roost reads Nova's databases before each one.
"""

import contextlib
import dataclasses
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from oslo_messaging import ExpectedException

from roost.cli.local.cloud import OPTIONS
from roost.common import config, wire
from roost.common.bus import LocalBus
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import NotFound
from roost.sched.nova.db.computes import fact
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.endpoint import NovaEndpoint
from roost.sched.nova.notifications import NovaNotifications
from roost.sched.nova.services import OpenStackService
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.sync import threads
from roost.sched.service import SchedulerService
from roost.sched.weights.base import Weigher
from roost.testing.cloud import write_config
from tests.sched.nova.control_plane import endpoint

NEVER_S = 3600


class HostNameWeigher(Weigher):
    """Nova's tests use a weigher of this name to know which host will be chosen."""

    def __init__(self, conf, weights):
        super().__init__(conf)
        self._weights = weights

    def weigh(self, hosts, ask, rows):
        return np.array([float(self._weights.get(fact(hosts.at(row), "host"), 0)) for row in rows])


class RoostSide:
    def __init__(self, scratch, port, neutron_get):
        self.port = port
        self._scratch, self._neutron_get = scratch, neutron_get
        self._running = contextlib.ExitStack()
        self._folder = self._scheduler = self._sync = self._endpoint = self._configured = None
        self._cells, self._decisions = {}, []
        with contextlib.closing(Database(f"sqlite:///{scratch}/empty.db")) as database:
            schema.sync(database)

    def start(self):
        """Returns the URL of the Resource View API. A test that asks twice expects to find the same data."""
        if not self._scheduler:
            self._folder = Path(self._running.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
            shutil.copy(self._scratch / "empty.db", self._folder / "roost.db")
            settings = {
                "DEFAULT": {"state_path": self._folder},
                "database": {"connection": f"sqlite:///{self._folder}/roost.db"},
                "scheduler": {"bind": f"127.0.0.1:{self.port}"},
                "api": {"auth_strategy": "noauth2"},
            }
            conf = config.load(["--config-file", str(write_config(self._folder / "roost.conf", settings))], OPTIONS)
            service = SchedulerService(conf, LocalBus())
            service.start()
            self._running.callback(service.stop)
            self._scheduler = service.core
        return f"http://127.0.0.1:{self.port}"

    def stop(self):
        """Returns a line for each decision since the start."""
        self._running.close()
        self._scheduler = self._sync = self._endpoint = self._configured = None
        decisions, self._decisions = self._decisions, []
        return decisions

    def select(self, settings, weights, cells, context, arguments):
        self._cells = cells
        if self._configured != (settings, weights):
            self._configure(settings, weights)
        self._sync.catch_up(threads.START_S)
        try:
            answers = self._endpoint.select_destinations(context, **arguments)
        except ExpectedException as refusal:
            self._decisions.append(str(refusal.exc_info[1]))
            return {"refused": self._decisions[-1]}
        self._decisions.append(f"Roost chose {[[s['nova_object.data']['nodename'] for s in each] for each in answers]}")
        return {"selections": answers}

    def _configure(self, settings, weights):
        path = write_config(self._folder / "nova.conf", settings | {"neutron": endpoint(self.port)})
        nova = read_nova_conf([str(path)])
        reader = RequestReader(nova)
        if weights:
            weighers = [*reader.policy.weighers, HostNameWeigher(nova, weights)]
            shuffle = nova.filter_scheduler.shuffle_best_same_weighed_hosts
            reader.policy = dataclasses.replace(reader.policy, weighers=weighers, shuffle=shuffle)
        if not self._sync:
            # The tests' cell mappings hold keys in place of URLs.
            self._running.enter_context(mock.patch.object(threads, "cell_url", lambda key, base: self._cells[key]))
            self._running.enter_context(mock.patch.object(OpenStackService, "get", self._get))
            self._sync = threads.NovaSync(nova, self._scheduler.loop, NEVER_S)
            self._running.callback(self._sync.stop)
            self._sync.start()
        self._sync.conf, self._configured = nova, (settings, weights)
        self._endpoint = NovaEndpoint(self._scheduler, self._sync, reader, NovaNotifications(nova, "roost"))

    def _get(self, path, kind):
        if (body := self._neutron_get(path)) is None:
            raise NotFound(f"Neutron does not have {path}")
        return wire.decode(json.dumps(body), kind, path)
