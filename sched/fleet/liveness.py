"""Which nodes are up. Silence counts against a node only while some scheduler could have heard it.

Schedulers agree on that time through the heartbeats. The latest `heard_at` or `settled_at` of any node is the
**settled time**: some scheduler could hear then, and all silence before it has been either counted or forgiven. A
scheduler that was cut off forgives only the part of its outage after the settled time, and so moves that time on.
No moment is forgiven twice, and none at which another scheduler was still hearing.
"""

import math

import numpy as np
from msgspec.structs import replace

from roost.common.planning.recovery import SilentNode, SilentNodes
from roost.common.views import NodeState
from roost.sched.filters.in_service import InService
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Follows, HostState
from roost.sched.ledger.records import Heartbeat

LEAST_S = 0.5
"""A shorter outage is not worth rewriting every heartbeat."""
MISSED_INTERVALS = 1.5
MAX_SKEW_S = 60.0
"""A time further ahead than this came from a wrong clock. It must not keep every later outage from being forgiven."""


def states_not_up(cache: Cache, in_service: InService, now: float) -> dict[str, NodeState]:
    """The state of every node that is not up, by node id. Only nodes that have changed are looked at one by one."""

    def state_if_heard(host: HostState) -> NodeState | None:
        return in_service.state(host, -math.inf)[0] if host.node else None

    hosts = cache.hosts
    ids = hosts.column("id", lambda host: host.id, object)
    states = hosts.column("state if heard", state_if_heard, object, Follows.HEARTBEAT)
    is_node = hosts.where("is a node", lambda host: host.node is not None)
    fenced = hosts.where("is fenced", lambda host: bool(host.node and host.node.fenced))
    not_up = is_node & (in_service.serves_until(hosts) <= now)
    found = dict(zip(ids[not_up].tolist(), states[not_up].tolist(), strict=True))
    silent = not_up & ~fenced & (in_service.silent_at(hosts) <= now)
    return found | dict.fromkeys(ids[silent].tolist(), NodeState.DOWN)


def silent_nodes(cache: Cache, in_service: InService, now: float, limit: int) -> SilentNodes:
    """A node that has not reported since its agent registered is left out: it may be starting."""

    def missed_at(host: HostState) -> float:
        node, heartbeat = host.node, _agents_heartbeat(host)
        return heartbeat.heard_at + MISSED_INTERVALS * node.interval_s if node and heartbeat and not node.fenced else 0

    def describe(host: HostState) -> SilentNode:
        node, silent_s = cache.nodes[host.id], now - cache.heartbeats[host.id].heard_at
        is_down = bool(node.found_down_at) and silent_s >= in_service.allowed_silence_s(node)
        disabled = node.disabled is not None or bool(node.facts.maintenance)
        return SilentNode(host.id, host.name, node.agent, node.epoch, silent_s, is_down, disabled, len(host.claims))

    times = cache.hosts.column("report missed at", missed_at, follows=Follows.HEARTBEAT)
    rows = np.flatnonzero((times > 0) & (times < now))
    latest = rows[np.argsort(-times[rows], kind="stable")[:limit]]
    return SilentNodes([describe(cache.hosts.at(row)) for row in latest], int(np.count_nonzero(times)))


def discount_outage(cache: Cache, since: float, until: float) -> None:
    """Move heartbeats forward by the unsettled part of an outage, so that each node is as silent as before it."""
    since = max(since, _settled_time(cache, until))
    if until - since < LEAST_S:
        return
    for host in cache.hosts.by_id.values():
        if (heartbeat := _agents_heartbeat(host)) and heartbeat.heard_at <= since:
            cache.put(replace(heartbeat, heard_at=heartbeat.heard_at + until - since, settled_at=until))


def count_silence(cache: Cache, until: float) -> None:
    """Record that this scheduler could hear at `until`, if a node is awaited and no report shows that already."""
    if until - _settled_time(cache, until) < LEAST_S:
        return
    hosts = cache.hosts
    due_at = hosts.column("report due at", _report_due_at, follows=Follows.HEARTBEAT)
    for row in np.flatnonzero((due_at > 0) & (due_at < until))[:1]:
        cache.put(replace(cache.heartbeats[hosts.at(row).id], settled_at=until))


def _settled_time(cache: Cache, now: float) -> float:
    times = cache.hosts.column("settled at", _settled_at, follows=Follows.HEARTBEAT)
    return float(times[times <= now + MAX_SKEW_S].max(initial=0))


def _settled_at(host: HostState) -> float:
    heartbeat = _agents_heartbeat(host)
    return max(heartbeat.heard_at, heartbeat.settled_at) if heartbeat else 0


def _report_due_at(host: HostState) -> float:
    """0 for a node whose silence no longer matters, so that a dead node does not cause writes for ever."""
    node, heartbeat = host.node, _agents_heartbeat(host)
    if node is None or heartbeat is None or node.fenced or node.found_down_at:
        return 0
    # A node that was forgiven is awaited at once, or a scheduler that is cut off again and again would keep it up.
    return heartbeat.heard_at + (0 if heartbeat.settled_at else node.interval_s)


def _agents_heartbeat(host: HostState) -> Heartbeat | None:
    """Nova's nodes have no agent, and their heartbeats come neither over the broker nor on this clock."""
    node = host.node
    return host.heartbeat if node and node.agent else None
