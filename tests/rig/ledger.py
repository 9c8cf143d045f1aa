"""The scheduler's core on a bare cache: no threads, database or bus."""

import random
import tempfile
import uuid
from pathlib import Path

from roost.agent.discovery import overcommit
from roost.agent.fleet_file import parse_fleet
from roost.cli.replay.replay import NOW, cache_of
from roost.common import config, wire
from roost.common.requests import Request
from roost.sched.claims import reserve
from roost.sched.decision.policy import load_policy
from roost.testing.cloud import write_config
from tests.rig.cache_check import watch


def new_id():
    return str(uuid.uuid4())


def configured(settings=None, options=()):
    """A configuration, read from a file with these settings."""
    with tempfile.TemporaryDirectory() as folder:
        path = write_config(Path(folder, "roost.conf"), settings or {})
        return config.load(["--config-file", str(path)], [overcommit.OPTIONS, *options])


class Ledger:
    """A fleet whose nodes have all reported, in epoch 1, with sequence number 1, at stamp 0."""

    def __init__(self, fleet, settings=None):
        self.conf = configured(settings)
        self.policy = load_policy(self.conf)
        self.cache = watch(cache_of(parse_fleet(fleet), self.conf))
        self.chance = random.Random(0)
        self.now = NOW

    def select(self, resources, count=1, **fields):
        """The answer of `select_destinations`. `fields` are those of `Request`."""
        data = {"instances": [new_id() for _ in range(count)], "resources": resources, **fields}
        request = wire.parse(data, Request, "the request")
        return reserve.select_destinations(self.cache, self.policy, request, new_id(), self.now, self.chance)

    def place(self, resources, **fields):
        """The reserved selection for one instance."""
        return self.select(resources, **fields)[0][0]

    def host(self, name):
        return self.cache.hosts.find(name)
