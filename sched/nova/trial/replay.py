"""Puts each server's stored request to Roost, as a migration or an evacuation would."""

import time
from collections.abc import Callable
from typing import NamedTuple

from oslo_config import cfg

from roost.common.errors import InvalidInput, NoValidHost, PluginFailed
from roost.common.wire import View
from roost.sched.nova.db.computes import fact, nova_nodes
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import SERVERS
from roost.sched.nova.db.servers import EXISTS, NovaServer, ServerReader
from roost.sched.nova.decision import refusals
from roost.sched.nova.insight.moves import devices_of, is_bare_metal, move_of
from roost.sched.nova.trial.mirror import Mirror


class StuckServer(View, frozen=True):
    id: str
    name: str
    project: str
    host: str
    kind: str
    """`request` if Roost cannot serve it at all, `never` if no other host could take it even empty, or else `now`."""
    cause: str


class Replayed(View, frozen=True):
    servers: int
    """How many were tried."""
    stuck: list[StuckServer]
    bare_metal: int
    """How many were left out, since Nova does not move them."""
    unread_cells: dict[str, str]
    """Why, by name."""


class _Cause(NamedTuple):
    kind: str
    text: str


def replay(conf: cfg.ConfigOpts, report: Callable[[str], None]) -> Replayed:
    """Each server is tried alone, on the cloud as it is. `report` is told of the progress."""
    with NovaConnections(conf) as nova:
        mirror = Mirror(nova)
        report("reading Placement and Nova's hosts")
        mirror.catch_up()
        hosts, reader, now = mirror.cache.hosts, ServerReader(nova), time.time()
        machines = {
            fact(each, "nodename") for each in map(hosts.at, nova_nodes(hosts).nonzero()[0]) if is_bare_metal(each)
        }
        tried, left_out, stuck = 0, 0, []
        for cell in (each for each in nova.with_hosts if each not in mirror.hosts.failures):
            for server in reader.each(cell, EXISTS, SERVERS.c.host.is_not(None)):
                if server.node in machines:
                    left_out += 1
                    continue
                tried += 1
                report(f"{tried} servers tried")
                if cause := _why_stuck(mirror, server, now):
                    stuck.append(StuckServer(server.id, server.name, server.project, server.host, *cause))
        return Replayed(
            tried, stuck, left_out, {nova.cells[key].name: why for key, why in mirror.hosts.failures.items()}
        )


def _why_stuck(mirror: Mirror, server: NovaServer, now: float) -> _Cause | None:
    try:
        call = move_of(mirror.reader, server, devices_of(mirror.cache, server))
        with mirror.cache.trial():
            mirror.select(call, now)
    except NoValidHost as refusal:
        why = refusals.explanation_of(refusal)
        return _Cause("never" if why.never_fits else "now", refusals.summary(why, names_hosts=True))
    except (InvalidInput, PluginFailed) as error:
        return _Cause("request", error.message)
    return None
