"""Only a node that is in service gets new work."""

from collections.abc import Iterable
from typing import ClassVar

from oslo_config import cfg

from roost.common.options import Options
from roost.common.views import NodeState
from roost.sched.filters.base import Filter, Rule, always, unaffected, unlimited
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Vector
from roost.sched.ledger.records import Node
from roost.sched.request import Ask

MIN_INTERVALS = 2.5
"""A node may always be silent for this many of its report intervals."""

RULE = "in service"
_DISABLED = "COMPUTE_STATUS_DISABLED"


class InService(Filter):
    """A node is in service while it reports, and is neither disabled nor fenced."""

    always_at = 0
    options: ClassVar[Options] = {
        "DEFAULT": [
            cfg.FloatOpt(
                "service_down_time",
                default=180.0,
                min=0,
                help="Seconds of silence after which a node gets no new work. It is never taken as less "
                "than 2.5 of that node's report intervals.",
            )
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.down_time_s: float = conf.service_down_time

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        until = self.serves_until(hosts)

        def why(host: HostState) -> str:
            return self.state(host, ask.now)[1]

        yield Rule(RULE, until > ask.now, why, always, room=unlimited, still_passes=unaffected)

    def serves_until(self, hosts: Hosts) -> Vector:
        """When each node leaves service unless it reports again; 0 if it is out for another reason."""
        return hosts.column(("serves until", self.down_time_s), self._serves_until, follows=Follows.HEARTBEAT)

    def silent_at(self, hosts: Hosts) -> Vector:
        """When each node is down unless it reports again; 0 if it has not reported."""
        return hosts.column(("silent at", self.down_time_s), self._silent_at, follows=Follows.HEARTBEAT)

    def allowed_silence_s(self, node: Node) -> float:
        return max(self.down_time_s, MIN_INTERVALS * node.interval_s)

    def state(self, host: HostState, now: float) -> tuple[NodeState, str]:
        """A node's state, and the reason for it."""
        node, heartbeat = host.cache.nodes[host.id], host.heartbeat
        if node.fenced:
            return NodeState.FENCED, "is fenced"
        if heartbeat is None:
            return NodeState.DOWN, "has not reported since its agent registered"
        if self._silent_at(host) <= now:
            return NodeState.DOWN, f"has been silent for {now - heartbeat.heard_at:.0f} s"
        if node.disabled is not None:
            return NodeState.DISABLED, f"is disabled: {node.disabled}" if node.disabled else "is disabled"
        if node.facts.maintenance:
            return NodeState.DISABLED, f"is in maintenance: {node.facts.maintenance}"
        if _DISABLED in host.provider.traits:
            return NodeState.DISABLED, f"has the trait {_DISABLED}"
        return NodeState.UP, ""

    def _silent_at(self, host: HostState) -> float:
        node, heartbeat = host.node, host.heartbeat
        return heartbeat.heard_at + self.allowed_silence_s(node) if node and heartbeat else 0

    def _serves_until(self, host: HostState) -> float:
        node = host.node
        if node is None or node.fenced or node.disabled is not None or node.facts.maintenance:
            return 0
        return 0 if _DISABLED in host.provider.traits else self._silent_at(host)
