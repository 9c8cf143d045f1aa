"""Looking at nodes, and taking them in and out of service."""

import logging
import time
from collections.abc import Callable, Sequence

from roost.common.clients import PAGE
from roost.common.context import Context
from roost.common.errors import Conflict
from roost.common.logs import event
from roost.common.planning.recovery import SilentNodes
from roost.common.views import Location, NodeDetail, NodeState, NodeView
from roost.sched.claims import node_removal
from roost.sched.fleet import nodes as ledger
from roost.sched.fleet.liveness import silent_nodes, states_not_up
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class NodeMethods(Methods):
    def get_nodes(self, context: Context, marker: str, limit: int) -> list[NodeView]:
        return self._scheduler.loop.read(
            context, lambda cache: [self._view(host) for host in ledger.page_of_nodes(cache, marker, limit)]
        )

    def get_node(self, context: Context, node: str) -> NodeDetail:
        in_service = self._scheduler.policy.in_service
        return self._scheduler.loop.read(
            context, lambda cache: ledger.node_detail(ledger.find_node(cache, node), in_service, time.time())
        )

    def get_node_states(self, context: Context) -> dict[str, NodeState]:
        in_service = self._scheduler.policy.in_service
        return self._scheduler.loop.read(
            context, lambda cache: states_not_up(cache, in_service, time.time()), resumable=True
        )

    def locate_nodes(self, context: Context, nodes: Sequence[str]) -> dict[str, Location]:
        return self._scheduler.loop.read(context, lambda cache: ledger.locate(cache, nodes))

    def disable_node(self, context: Context, node: str, reason: str) -> NodeView:
        return self._change(context, "disabled", lambda cache: self._view(ledger.disable(cache, node, reason)))

    def enable_node(self, context: Context, node: str) -> NodeView:
        return self._change(context, "enabled", lambda cache: self._view(ledger.enable(cache, node)))

    def fence_node(self, context: Context, node: str) -> NodeView:
        return self._change(context, "fenced", lambda cache: self._view(ledger.fence(cache, node)))

    def get_silent_nodes(self, context: Context) -> SilentNodes:
        in_service = self._scheduler.policy.in_service
        return self._scheduler.loop.read(
            context, lambda cache: silent_nodes(cache, in_service, time.time(), PAGE), resumable=True
        )

    def fence_epoch(self, context: Context, node: str, epoch: int) -> NodeView:
        def fence(cache: Cache) -> NodeView:
            host = ledger.find_node(cache, node)
            if cache.nodes[host.id].epoch != epoch:
                raise Conflict(f"the agent of {host.name} has started again")
            return self._view(ledger.fence(cache, node))

        return self._change(context, "fenced", fence)

    def remove_node(self, context: Context, node: str, dry_run: bool) -> NodeView:
        def remove(cache: Cache) -> NodeView:
            host = ledger.find_node(cache, node)
            last = self._view(host)
            node_removal.remove_node(cache, host)
            return last

        if dry_run:
            return self._scheduler.loop.read(context, remove)
        return self._change(context, "removed", remove)

    def _change(self, context: Context, what: str, change: Callable[[Cache], NodeView]) -> NodeView:
        view = self._scheduler.loop.write(context, change)
        event(LOG, what, request=context.request_id, node=view.name, by=context.user_id, reason=view.reason)
        return view

    def _view(self, host: HostState) -> NodeView:
        return ledger.node_view(host, self._scheduler.policy.in_service, time.time())
