"""Looking at nodes, and taking them in and out of service."""

import logging
import time
from collections.abc import Callable

from roost.common import bus
from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.logs import event
from roost.common.requests import Ids
from roost.common.views import Location, NodeDetail, NodeView
from roost.common.wire import Name, Text
from roost.sched.claims import node_removal
from roost.sched.fleet import nodes as ledger
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class NodeMethods(Methods):
    @bus.method
    def get_nodes(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeView]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(
            context, lambda cache: [self._view(host) for host in ledger.page_of_nodes(cache, marker, limit)]
        )

    @bus.method
    def get_node(self, context: Context, node: Name) -> NodeDetail:
        context.require(Role.ADMIN)
        in_service = self._scheduler.policy.in_service
        return self._scheduler.loop.read(
            context, lambda cache: ledger.node_detail(ledger.find_node(cache, node), in_service, time.time())
        )

    @bus.method
    def locate_nodes(self, context: Context, nodes: Ids) -> dict[str, Location]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.read(context, lambda cache: ledger.locate(cache, nodes))

    @bus.method
    def disable_node(self, context: Context, node: Name, reason: Text = "") -> NodeView:
        return self._change(context, "disabled", lambda cache: self._view(ledger.disable(cache, node, reason)))

    @bus.method
    def enable_node(self, context: Context, node: Name) -> NodeView:
        return self._change(context, "enabled", lambda cache: self._view(ledger.enable(cache, node)))

    @bus.method
    def fence_node(self, context: Context, node: Name) -> NodeView:
        return self._change(context, "fenced", lambda cache: self._view(ledger.fence(cache, node)))

    @bus.method
    def remove_node(self, context: Context, node: Name, dry_run: bool = False) -> NodeView:
        def remove(cache: Cache) -> NodeView:
            host = ledger.find_node(cache, node)
            last = self._view(host)
            node_removal.remove_node(cache, host)
            return last

        if dry_run:
            context.require(Role.ADMIN)
            return self._scheduler.loop.read(context, remove)
        return self._change(context, "removed", remove)

    def _change(self, context: Context, what: str, change: Callable[[Cache], NodeView]) -> NodeView:
        context.require(Role.ADMIN)
        view = self._scheduler.loop.write(context, change)
        event(LOG, what, request=context.request_id, node=view.name, by=context.user_id, reason=view.reason)
        return view

    def _view(self, host: HostState) -> NodeView:
        return ledger.node_view(host, self._scheduler.policy.in_service, time.time())
