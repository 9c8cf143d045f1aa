"""Puts each server's stored request to Roost, as a migration or an evacuation would."""

import time
from collections.abc import Callable
from typing import NamedTuple

from oslo_config import cfg

from roost.common.errors import NoValidHost, RoostError, Unavailable
from roost.common.instances import Operation
from roost.common.wire import View
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import SERVERS
from roost.sched.nova.db.servers import EXISTS, NovaServer, ServerReader
from roost.sched.nova.decision import refusals, routed_networks
from roost.sched.nova.decision.groups import enrol_members
from roost.sched.nova.decision.translation import NovaRequest
from roost.sched.nova.insight.hosts import hosts_by_place, is_bare_metal
from roost.sched.nova.insight.moves import devices_of, move_of
from roost.sched.nova.insight.obstacles import lasting_obstacle
from roost.sched.nova.trial.mirror import Mirror

MAX_WAITS = 6
"""How often one replay waits for a Neutron that has failed."""


class StuckServer(View, frozen=True):
    id: str
    name: str
    project: str
    host: str
    kind: str
    """`request`, `never`, `now`, `nova` or `untried`, as docs/nova.md has them."""
    cause: str


class Replayed(View, frozen=True):
    servers: int
    """How many were tried."""
    stuck: list[StuckServer]
    bare_metal: int
    """How many were left out, since Nova does not move them."""
    unread_cells: dict[str, str]
    """By the name of each cell that could not be read, why."""


class _Cause(NamedTuple):
    kind: str
    text: str


def replay(conf: cfg.ConfigOpts, report: Callable[[str], None]) -> Replayed:
    """Each server is tried alone, on the cloud as it is. `report` is told of the progress."""
    with NovaConnections(conf) as nova:
        mirror = Mirror(nova, in_bulk=True)
        report("reading Placement and Nova's hosts")
        mirror.catch_up()
        hosts, reader, trial = hosts_by_place(mirror.cache), ServerReader(nova), _Trial(mirror)
        tried, left_out, stuck = 0, 0, []
        for cell in (each for each in nova.with_hosts if each not in mirror.hosts.failures):
            for server in reader.each(cell, EXISTS, SERVERS.c.host.is_not(None)):
                if (host := hosts.get((cell, server.node))) and is_bare_metal(host):
                    left_out += 1
                    continue
                tried += 1
                report(f"{tried} servers tried")
                if cause := trial.why_stuck(server):
                    stuck.append(StuckServer(server.id, server.name, server.project, server.host, *cause))
        unread = {nova.cells[key].name: why for key, why in mirror.hosts.failures.items()}
        return Replayed(tried, stuck, left_out, unread)


class _Trial:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._now = mirror, time.time()
        self._waits_left = MAX_WAITS

    def why_stuck(self, server: NovaServer) -> _Cause | None:
        cache = self._mirror.cache
        try:
            call = self._move_of(server)
            enrol_members(cache, call)  # outside the trial, so that it is done once for a group
            with cache.trial():
                self._mirror.select(call, self._now)
        except NoValidHost as refusal:
            why = refusals.explanation_of(refusal)
            return _Cause("never" if why.never_fits else "now", refusals.summary(why, names_hosts=True))
        except RoostError as error:
            return _Cause("untried" if isinstance(error, Unavailable) else "request", error.message)
        obstacle = lasting_obstacle(call.spec, Operation.EVACUATE) or lasting_obstacle(call.spec, Operation.MIGRATE)
        return _Cause("nova", obstacle) if obstacle else None

    def _move_of(self, server: NovaServer) -> NovaRequest:
        while True:
            try:
                return move_of(self._mirror.reader, server, devices_of(self._mirror.cache, server))
            except Unavailable:
                if not self._waits_left:
                    raise
                self._waits_left -= 1
                time.sleep(routed_networks.PAUSE_S)
