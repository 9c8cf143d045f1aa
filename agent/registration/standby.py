"""Decides which nodes an agent serves, when other agents' drivers list the same ones.

If each agent registered every node that it lists, they would take the nodes from each other for ever. So a node stays
with the agent that the ledger names while that agent keeps reporting, and an agent that finds a later epoch than its
own stops serving the node. A takeover names the epoch that stopped reporting, so only one of two standbys succeeds.

Missed reports are timed on the standby's own clock, and only while the standby itself can reach its driver and the
scheduler. So an outage that kept every agent from reporting causes no takeover.
"""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from roost.common.chunks import chunks
from roost.common.clients import SchedulerClient
from roost.common.context import Context, new_request_id
from roost.common.logs import event
from roost.common.reports import Owner

LOG = logging.getLogger(__name__)

SILENT_INTERVALS = 3


class Review(NamedTuple):
    lost: list[str]
    """Served nodes that have passed to another agent."""
    vacant: dict[str, int]
    """Nodes to register, each with the epoch that its registration must name."""


class Standby:
    def __init__(self, agent: str, scheduler: SchedulerClient, clock: Callable[[], float]) -> None:
        self._agent = agent
        self._scheduler = scheduler
        self._clock = clock
        self._reviewed_at = clock()
        self._watched: dict[str, tuple[Owner, float]] = {}
        """For each node of another agent: its last `Owner`, and for how many report intervals that has not changed."""

    def review(self, served: Mapping[str, int], others: Collection[str], interval_s: float) -> Review:
        """`served` has the epochs that this agent holds, and `others` the rest of its driver's nodes."""
        owners: dict[str, Owner] = {}
        for keys in chunks([*served, *others]):
            owners |= self._scheduler.get_owners(Context(new_request_id()), keys)
        now = self._clock()
        elapsed_s, self._reviewed_at = now - self._reviewed_at, now
        # A node that is new to the ledger is left to the agent that has the rest.
        agents = {owner.agent for owner in owners.values()} - {""}
        entitled = {self._agent, ""} if self._agent in agents or not agents else {self._agent}
        watched = {
            key: (owners[key], self._silence(key, owners[key], elapsed_s / (owners[key].interval_s or interval_s)))
            for key in others
            if owners[key].agent not in entitled
        }
        silent = {key for key, (_, intervals) in watched.items() if intervals >= SILENT_INTERVALS}
        lost = [key for key, epoch in served.items() if owners[key].epoch > epoch]
        _log("standing by", [owners[key] for key in watched.keys() - self._watched.keys()], logging.INFO)
        _log("taking over from a silent agent", [owners[key] for key in silent], logging.WARNING)
        _log("another agent has taken over", [owners[key] for key in lost], logging.WARNING)
        self._watched = watched
        return Review(lost, {key: owners[key].epoch for key in others if key in silent or key not in watched})

    def _silence(self, key: str, owner: Owner, elapsed_intervals: float) -> float:
        before, intervals = self._watched.get(key, (None, 0.0))
        # A long gap between reviews means that this agent had an outage, so it counts as at most one interval.
        return intervals + min(elapsed_intervals, 1) if owner == before else 0


def _log(what: str, owners: Collection[Owner], level: int) -> None:
    for agent, nodes in Counter(owner.agent for owner in owners if owner.agent).items():
        event(LOG, what, level, agent=agent, nodes=nodes)
