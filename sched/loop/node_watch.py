"""Logs one line when a node goes down, and one when it returns.

The finding is stored with the node, so it is logged once, however many schedulers run and however often they restart.
"""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice

import numpy as np
from msgspec.structs import replace

from roost.common.logs import event
from roost.sched.filters.in_service import MIN_INTERVALS, InService
from roost.sched.ledger.cache import Cache, Change
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import Node

LOG = logging.getLogger("roost.sched.liveness")  # the name that operators filter on: see docs/operations.md

MAX_CHANGES = 500
"""The most findings in one look, so that a fleet that goes down at once does not hold up decisions."""
MAX_LINES = 20
"""More nodes than this in one look share a line."""


class NodeWatch:
    def __init__(self, in_service: Callable[[], InService]) -> None:
        self._in_service = in_service
        self._listening_since: float | None = None
        self._unheard_since: dict[str, float] = {}
        """When this scheduler first saw each node that has registered and not reported. The ledger has no such time."""

    def interrupt(self) -> None:
        """After an outage, as after a start, agents get time to connect again and to be heard."""
        self._listening_since = None
        self._unheard_since = {}

    def findings(self, cache: Cache, now: float, waiting: Container[str]) -> list[Node]:
        """The records of the nodes that have gone down or returned. Those in `waiting` have a report in the queue."""
        return list(islice(self._findings(cache, now, waiting), MAX_CHANGES))

    def _findings(self, cache: Cache, now: float, waiting: Container[str]) -> Iterator[Node]:
        hosts, in_service = cache.hosts, self._in_service()
        start = self._listening_since = self._listening_since or now
        silent_at = in_service.silent_at(hosts)
        found_at = hosts.column("found down at", lambda host: host.node.found_down_at if host.node else 0)
        due = hosts.where("must report", _must_report) & (found_at == 0) & (silent_at <= now)
        unheard = (hosts.at(row).id for row in np.flatnonzero(due & (silent_at == 0)).tolist())
        self._unheard_since = {key: self._unheard_since.get(key, now) for key in unheard}

        for row in np.flatnonzero((found_at > 0) & (silent_at > now)).tolist():
            key = hosts.at(row).id
            # Only a newer report counts, or schedulers whose clocks or settings differ would undo each other's work.
            if cache.heartbeats[key].heard_at > found_at[row]:
                yield replace(cache.nodes[key], found_down_at=0)
        for row in np.flatnonzero(due).tolist():
            node = cache.nodes[hosts.at(row).id]
            if node.id in self._unheard_since:
                overdue = now - self._unheard_since[node.id] >= in_service.allowed_silence_s(node)
            else:
                overdue = now - start >= MIN_INTERVALS * node.interval_s
            if overdue and node.id not in waiting:
                yield replace(node, found_down_at=now)

    def log(self, cache: Cache, committed: Sequence[Change], now: float) -> None:
        nodes = [change.new for change in committed if isinstance(change.new, Node)]
        down, back = [node for node in nodes if node.found_down_at], [node for node in nodes if not node.found_down_at]
        for some, what, level in ((down, "down", logging.WARNING), (back, "back", logging.INFO)):
            hosts = [cache.hosts.by_id[node.id] for node in some[:MAX_LINES]]
            if len(some) > MAX_LINES:
                event(LOG, f"nodes are {what}", level, count=len(some), first=",".join(host.name for host in hosts))
                continue
            for node, host in zip(some, hosts, strict=True):
                why = self._in_service().state(host, now)[1]
                event(LOG, f"a node is {what}", level, node=host.name, agent=node.agent, why=why)


def _must_report(host: HostState) -> bool:
    """Nova watches its own nodes, and a fenced node is known to be off."""
    node = host.node
    return bool(node and node.agent and not node.fenced)
