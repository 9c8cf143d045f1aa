"""Typed RPC clients. Each takes a bus, such as `OsloBus(url=...)`, and raises only `RoostError`."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from roost.common import bus, wire
from roost.common.context import Context
from roost.common.instances import Build, Departure, InstanceView, Sizing
from roost.common.orders import Ack, Order
from roost.common.reports import Grant, Registration, Report, Usage
from roost.common.requests import Group, Request, RequestBatch, Selection
from roost.common.views import ClaimView, JournalView, Location, NodeBucket, NodeDetail, NodeView

T = TypeVar("T")

PAGE = 1000
"""The most items in one answer to a listing."""
Limit = Annotated[int, Meta(ge=1, le=PAGE)]


class Client:
    topic: ClassVar[str]

    def __init__(self, via: bus.Bus, timeout_s: float = 60.0, server: str | None = None) -> None:
        self._bus = via
        self._timeout_s = timeout_s
        self._server = server

    def call(self, context: Context, name: str, result: type[T], /, **arguments: Any) -> T:
        """Call any method by name, and parse its answer as `result`."""
        sent = wire.plain(replace(context, timeout_s=self._timeout_s))
        answer = self._bus.call(self.topic, self._server, name, sent, wire.plain(arguments), self._timeout_s)
        return wire.parse(answer, result, f"the answer to {name}")

    def cast(self, name: str, /, **arguments: Any) -> None:
        self._bus.cast(self.topic, self._server, name, {}, wire.plain(arguments))


class SchedulerClient(Client):
    topic = bus.SCHEDULER

    def select_destinations(self, context: Context, request: Request) -> list[list[Selection]]:
        """One list for each instance: the reserved selection, then its alternates."""
        return self.call(context, "select_destinations", list[list[Selection]], request=request)

    def register_nodes(self, context: Context, registration: Registration) -> list[Grant]:
        return self.call(context, "register_nodes", list[Grant], registration=registration)

    def update_resource_stats(self, report: Report) -> None:
        self.cast("update_resource_stats", report=report)

    def usage_claim(self, usages: Sequence[Usage]) -> None:
        self.cast("usage_claim", usages=usages)

    def usage_update(self, usages: Sequence[Usage]) -> None:
        self.cast("usage_update", usages=usages)

    def usage_drop(self, usages: Sequence[Usage]) -> None:
        self.cast("usage_drop", usages=usages)

    def find_selections(self, context: Context, claims: Sequence[str]) -> dict[str, Selection]:
        """Those of the claims that the ledger holds, by id."""
        return self.call(context, "find_selections", dict[str, Selection], claims=claims)

    def locate_nodes(self, context: Context, nodes: Sequence[str]) -> dict[str, Location]:
        """Those of the nodes that exist, by id."""
        return self.call(context, "locate_nodes", dict[str, Location], nodes=nodes)

    def get_claims(self, context: Context, nodes: Sequence[str]) -> list[ClaimView]:
        return self.call(context, "get_claims", list[ClaimView], nodes=nodes)

    def get_nodes(self, context: Context, marker: str = "", limit: int = PAGE) -> list[NodeView]:
        """A page of nodes in order of id, after the id `marker`."""
        return self.call(context, "get_nodes", list[NodeView], marker=marker, limit=limit)

    def get_node(self, context: Context, node: str) -> NodeDetail:
        return self.call(context, "get_node", NodeDetail, node=node)

    def disable_node(self, context: Context, node: str, reason: str = "") -> NodeView:
        return self.call(context, "disable_node", NodeView, node=node, reason=reason)

    def enable_node(self, context: Context, node: str) -> NodeView:
        return self.call(context, "enable_node", NodeView, node=node)

    def fence_node(self, context: Context, node: str) -> NodeView:
        return self.call(context, "fence_node", NodeView, node=node)

    def remove_node(self, context: Context, node: str, *, dry_run: bool = False) -> NodeView:
        return self.call(context, "remove_node", NodeView, node=node, dry_run=dry_run)

    def select_together(self, context: Context, requests: RequestBatch) -> list[Selection]:
        """A reservation for each request, each of one instance, or none at all."""
        return self.call(context, "select_together", list[Selection], requests=requests)

    def try_moves(self, context: Context, moves: Sequence[RequestBatch]) -> list[list[Selection] | str]:
        """What `select_together` would answer to each in turn, or why it would refuse. It reserves nothing."""
        return self.call(context, "try_moves", list[list[Selection] | str], moves=moves)

    def get_guest_changes(self, context: Context, digests: Sequence[int], start: int) -> list[NodeBucket]:
        """Of as many parts of the fleet as there are digests, some of those that have another digest now."""
        return self.call(context, "get_guest_changes", list[NodeBucket], digests=digests, start=start)

    def get_group(self, context: Context, group: str) -> Group:
        """A stored group, by id or by its name within the caller's project."""
        return self.call(context, "get_group", Group, group=group)


class AgentClient(Client):
    topic = bus.AGENT

    def execute_orders(self, context: Context, orders: Sequence[Order]) -> list[Ack]:
        return self.call(context, "execute_orders", list[Ack], orders=orders)

    def get_holdings(self, context: Context, nodes: Sequence[str]) -> JournalView:
        return self.call(context, "get_holdings", JournalView, nodes=nodes)


class ConductorClient(Client):
    topic = bus.CONDUCTOR

    def build_instances(self, context: Context, request: Build) -> list[InstanceView]:
        """Returns once the request is stored. Sent again under the same request id, it builds no more."""
        return self.call(context, "build_instances", list[InstanceView], request=request)

    def get_instances(
        self, context: Context, instances: Sequence[str] | None = None, marker: str = "", limit: int = PAGE
    ) -> list[InstanceView]:
        """Those of the named instances that exist, or else a page of all, after the id `marker`."""
        return self.call(context, "get_instances", list[InstanceView], instances=instances, marker=marker, limit=limit)

    def delete_instance(self, context: Context, instance: str) -> InstanceView:
        return self.call(context, "delete_instance", InstanceView, instance=instance)

    def stop_instance(self, context: Context, instance: str) -> InstanceView:
        return self.call(context, "stop_instance", InstanceView, instance=instance)

    def start_instance(self, context: Context, instance: str) -> InstanceView:
        return self.call(context, "start_instance", InstanceView, instance=instance)

    def resize_instance(self, context: Context, instance: str, request: Sizing) -> InstanceView:
        """It ends in the state `verify`, which `confirm_move` or `revert_move` leaves."""
        return self.call(context, "resize_instance", InstanceView, instance=instance, request=request)

    def migrate_instance(
        self, context: Context, instance: str, *, live: bool = False, node: str | None = None
    ) -> InstanceView:
        return self.call(context, "migrate_instance", InstanceView, instance=instance, live=live, node=node)

    def confirm_move(self, context: Context, instance: str) -> InstanceView:
        return self.call(context, "confirm_move", InstanceView, instance=instance)

    def revert_move(self, context: Context, instance: str) -> InstanceView:
        return self.call(context, "revert_move", InstanceView, instance=instance)

    def drain_node(self, context: Context, node: str, *, cold: bool = False, dry_run: bool = False) -> list[Departure]:
        return self.call(context, "drain_node", list[Departure], node=node, cold=cold, dry_run=dry_run)

    def fence_node(self, context: Context, node: str) -> NodeView:
        return self.call(context, "fence_node", NodeView, node=node)

    def evacuate_node(self, context: Context, node: str, *, dry_run: bool = False) -> list[Departure]:
        return self.call(context, "evacuate_node", list[Departure], node=node, dry_run=dry_run)

    def enable_node(self, context: Context, node: str) -> NodeView:
        return self.call(context, "enable_node", NodeView, node=node)

    def remove_node(self, context: Context, node: str, *, force: bool = False) -> NodeView:
        return self.call(context, "remove_node", NodeView, node=node, force=force)

    def get_drop_orders(self, context: Context, nodes: Sequence[str]) -> list[Order]:
        """For an agent whose nodes were fenced. Raises `Busy` while they are being evacuated."""
        return self.call(context, "get_drop_orders", list[Order], nodes=nodes)
