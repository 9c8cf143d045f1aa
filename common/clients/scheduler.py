"""The scheduler's RPC methods. Their handlers are in sched/rpc/."""

# mypy: disable-error-code="empty-body"

from collections.abc import Mapping, Sequence
from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.aggregates import (
    AggregateChange,
    AggregateView,
    NewAggregate,
    NewPool,
    PoolDetail,
    PoolSize,
    PoolView,
)
from roost.common.clients.base import PAGE, Client, IdList, Limit, rpc_call, rpc_cast
from roost.common.context import Context, Role
from roost.common.groups import GroupDetail, GroupView, NewGroup
from roost.common.guests import ImageView
from roost.common.insight import TOP, FleetMap, Forecast, Headroom, Top
from roost.common.instances import Flavor, Names
from roost.common.nova import NovaRole
from roost.common.planning.plans import HoldTime
from roost.common.planning.problems import PlanningProblem, RoomToHold, Solution
from roost.common.planning.recovery import SilentNodes
from roost.common.reports import MAX_NODES_PER_MESSAGE, Grant, Owner, Registration, Report, Usage
from roost.common.requests import KEPT_REFUSALS, SHOWN_REFUSALS, Group, Refusal, Request, RequestBatch, Selection
from roost.common.resources import NodeSpec, Seeds
from roost.common.sharing.queue import HoldView, QueueEntry, QueueNews, QueuePlace
from roost.common.sharing.quotas import QuotaChange, QuotaView
from roost.common.views import ClaimView, Location, NodeBucket, NodeDetail, NodeState, NodeView
from roost.common.wire import Amount, Counter, Name, Text, Uuid

Batches = Annotated[Sequence[RequestBatch], Meta(max_length=10_000)]
Digests = Annotated[Sequence[Annotated[int, Meta(ge=-1, le=2**53)]], Meta(min_length=1, max_length=4096)]
Epochs = Annotated[Mapping[Uuid, Counter], Meta(max_length=MAX_NODES_PER_MESSAGE)]
RefusalCount = Annotated[int, Meta(ge=1, le=KEPT_REFUSALS)]
Flavors = Annotated[Sequence[Flavor], Meta(max_length=PAGE)]


class SchedulerClient(Client):
    """A node, aggregate, pool or group is given by name or id. A page is in order of id, after the id `marker`."""

    topic = bus.SCHEDULER

    # Claims

    @rpc_call(Role.MEMBER)
    def select_destinations(self, context: Context, request: Request) -> list[list[Selection]]:
        """One list for each instance: the reserved selection, then its alternates."""

    @rpc_call(Role.ADMIN)
    def select_together(self, context: Context, requests: RequestBatch) -> list[Selection]:
        """Reserve a batch of single-instance requests: all of them or none."""

    @rpc_call(Role.AUDITOR)
    def try_moves(self, context: Context, moves: Batches) -> list[list[Selection] | str]:
        """A dry run of `select_together` on each batch in turn: its selections, or why it would be refused."""

    @rpc_call(Role.ADMIN)
    def reserve_moves(self, context: Context, moves: Batches) -> None:
        """`select_together` for each batch in turn. A batch that finds no room is passed over."""

    @rpc_call(Role.AUDITOR)
    def find_selections(self, context: Context, claims: IdList) -> dict[str, Selection]:
        """The selection for each of these claims that is in the ledger, by claim id."""

    @rpc_call(Role.AUDITOR)
    def find_instance_claims(
        self, context: Context, instances: IdList, *, cautious: bool = False
    ) -> dict[str, list[Selection]]:
        """Every claim of these instances, by instance id. `cautious` is as in a `Request`."""

    @rpc_call(Role.AUDITOR)
    def get_claims(self, context: Context, nodes: IdList) -> list[ClaimView]:
        """Every claim on these nodes."""

    @rpc_call(Role.ADMIN)
    def get_guest_changes(self, context: Context, digests: Digests, start: Amount = 0) -> list[NodeBucket]:
        """A page of the node buckets whose digests differ from `digests`, which has one entry for each bucket."""

    @rpc_call(Role.AUDITOR)
    def get_refusals(self, context: Context, limit: RefusalCount = SHOWN_REFUSALS) -> list[Refusal]:
        """The latest refusals of all schedulers, newest first."""

    # Agents

    @rpc_call(Role.ADMIN)
    def register_nodes(self, context: Context, registration: Registration) -> list[Grant]:
        """Ask for a new epoch for each node."""

    @rpc_call(Role.ADMIN)
    def release_nodes(self, context: Context, epochs: Epochs) -> list[str]:
        """Take out of service the nodes that their agent no longer lists. Returns their names."""

    @rpc_call(Role.ADMIN)
    def get_owners(self, context: Context, nodes: IdList) -> dict[str, Owner]:
        """The agent that serves each node."""

    @rpc_cast(Role.READER)
    def update_resource_stats(self, report: Report) -> None:
        """Snapshots of some nodes."""

    @rpc_cast(Role.READER)
    def usage_claim(self, usages: Sequence[Usage]) -> None:
        """The agent has made these claims."""

    @rpc_cast(Role.READER)
    def usage_update(self, usages: Sequence[Usage]) -> None:
        """The state of these claims, or of their guests, has changed."""

    @rpc_cast(Role.READER)
    def usage_drop(self, usages: Sequence[Usage]) -> None:
        """These claims are gone."""

    # Questions that reserve nothing

    @rpc_call(Role.READER)
    def explain_request(self, context: Context, request: Request, node: Name | None = None, top: Top = TOP) -> Forecast:
        """Where one instance would go, or why it would be refused. Only admins get the ranking, or may name a node."""

    @rpc_call(Role.AUDITOR)
    def count_capacity(self, context: Context, request: Request) -> Headroom:
        """How many more instances of the request's shape fit."""

    @rpc_call(Role.AUDITOR)
    def get_fleet_map(self, context: Context) -> FleetMap:
        """The zone, state, capacity and usage of every node."""

    @rpc_call(Role.AUDITOR)
    def get_node_specs(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeSpec]:
        """A page of nodes, in the form in which agents describe them."""

    @rpc_call(Role.AUDITOR)
    def get_seeds(self, context: Context) -> Seeds:
        """Every pool and aggregate, in the form in which fleet files seed them."""

    @rpc_call(Role.READER)
    def get_images(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[ImageView]:
        """A page of the nodes' images, in order of name, after the name `marker`. Only the last page is empty."""

    # Nodes

    @rpc_call(Role.AUDITOR)
    def get_nodes(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[NodeView]:
        """A page of nodes."""

    @rpc_call(Role.AUDITOR)
    def get_node(self, context: Context, node: Name) -> NodeDetail:
        """One node, with its NUMA cells, devices and claims."""

    @rpc_call(Role.AUDITOR)
    def get_node_states(self, context: Context) -> dict[str, NodeState]:
        """The state of each node that is not up, by node id."""

    @rpc_call(Role.AUDITOR)
    def locate_nodes(self, context: Context, nodes: IdList) -> dict[str, Location]:
        """The agent and the fencing state of each of these nodes that exists, by node id."""

    @rpc_call(Role.ADMIN)
    def disable_node(self, context: Context, node: Name, reason: Text = "") -> NodeView:
        """Give a node no new work."""

    @rpc_call(Role.ADMIN)
    def enable_node(self, context: Context, node: Name) -> NodeView:
        """Let a node take new work, and lift its fence."""

    @rpc_call(Role.ADMIN)
    def fence_node(self, context: Context, node: Name) -> NodeView:
        """Record that a node is off."""

    @rpc_call(Role.AUDITOR)
    def get_silent_nodes(self, context: Context) -> SilentNodes:
        """The nodes that are not fenced, and have missed a report."""

    @rpc_call(Role.ADMIN)
    def fence_epoch(self, context: Context, node: Uuid, epoch: Counter) -> NodeView:
        """Record that a node is off, unless its agent has registered again since it had this epoch."""

    @rpc_call(Role.ADMIN)
    def remove_node(self, context: Context, node: Name, *, dry_run: bool = False) -> NodeView:
        """Forget a node that is empty or fenced. Returns it as it last was."""

    # Aggregates

    @rpc_call(Role.AUDITOR)
    def get_aggregates(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[AggregateView]:
        """A page of aggregates."""

    @rpc_call(Role.AUDITOR)
    def get_aggregate(self, context: Context, aggregate: Name) -> AggregateView:
        """One aggregate, with its members."""

    @rpc_call(Role.ADMIN)
    def create_aggregate(self, context: Context, aggregate: NewAggregate) -> AggregateView:
        """Create an aggregate with no members."""

    @rpc_call(Role.ADMIN)
    def change_aggregate(self, context: Context, aggregate: Name, change: AggregateChange) -> AggregateView:
        """Change an aggregate's name, zone or metadata."""

    @rpc_call(Role.ADMIN)
    def add_to_aggregate(self, context: Context, aggregate: Name, members: Names) -> AggregateView:
        """Add nodes and pools: all or none."""

    @rpc_call(Role.ADMIN)
    def remove_from_aggregate(self, context: Context, aggregate: Name, members: Names) -> AggregateView:
        """Remove nodes and pools: all or none."""

    @rpc_call(Role.ADMIN)
    def delete_aggregate(self, context: Context, aggregate: Name) -> None:
        """Delete an aggregate that has no members."""

    # Pools

    @rpc_call(Role.AUDITOR)
    def get_pools(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[PoolView]:
        """A page of pools."""

    @rpc_call(Role.AUDITOR)
    def get_pool(self, context: Context, pool: Name) -> PoolDetail:
        """One pool, with the nodes that can use it."""

    @rpc_call(Role.ADMIN)
    def create_pool(self, context: Context, pool: NewPool) -> PoolDetail:
        """Create a pool for the nodes of its aggregates."""

    @rpc_call(Role.ADMIN)
    def resize_pool(self, context: Context, pool: Name, size: PoolSize) -> PoolDetail:
        """Change a pool's amounts, but not to less than is in use."""

    @rpc_call(Role.ADMIN)
    def delete_pool(self, context: Context, pool: Name) -> None:
        """Delete a pool that nothing uses and no agent reports."""

    # Server groups. A name is looked up in the caller's project.

    @rpc_call(Role.READER)
    def get_groups(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[GroupView]:
        """A page of the groups that the caller may see."""

    @rpc_call(Role.READER)
    def get_group(self, context: Context, group: Name) -> Group:
        """One group, as a `Request` takes it."""

    @rpc_call(Role.READER)
    def describe_group(self, context: Context, group: Name) -> GroupDetail:
        """One group, with its members."""

    @rpc_call(Role.MEMBER)
    def create_group(self, context: Context, group: NewGroup) -> GroupView:
        """Create a group in the caller's project."""

    @rpc_call(Role.MEMBER)
    def delete_group(self, context: Context, group: Name) -> None:
        """Delete a group. Its policy still applies to its members."""

    # Quotas. The project `*` has the default quota.

    @rpc_call(Role.READER)
    def get_quotas(self, context: Context) -> list[QuotaView]:
        """Each project that has a quota or uses anything, as far as the caller may see."""

    @rpc_call(Role.READER)
    def get_quota(self, context: Context, project: Name | None = None) -> QuotaView:
        """One project's limits and use. By default, the caller's."""

    @rpc_call(Role.ADMIN)
    def change_quota(self, context: Context, project: Name, change: QuotaChange) -> QuotaView:
        """Set or remove some limits. Nothing that runs is stopped."""

    @rpc_call(Role.MEMBER)
    def check_quota(self, context: Context, request: Request, name: Text = "") -> None:
        """Raise `OverQuota` if `select_destinations` would now. The refusal keeps `name`, as no instance will."""

    # The queue

    @rpc_call(Role.READER)
    def get_queue(self, context: Context, marker: Amount = 0, limit: Limit = PAGE) -> list[QueueEntry]:
        """A page of the waiting requests that the caller may see, in order, after the position `marker`."""

    @rpc_call(Role.AUDITOR)
    def get_holds(self, context: Context) -> list[HoldView]:
        """The room that is held for waiting requests and by plans."""

    @rpc_call(Role.AUDITOR)
    def get_queue_places(self, context: Context, claims: IdList) -> dict[str, QueuePlace]:
        """The place of each of these claims that is waited for."""

    @rpc_call(Role.ADMIN)
    def get_queue_news(self, context: Context) -> QueueNews:
        """The requests that have come to the end of their wait, and the evictions that are ordered."""

    @rpc_call(Role.ADMIN)
    def get_waiting_claims(self, context: Context, marker: Text = "", limit: Limit = PAGE) -> dict[str, str]:
        """A page of the claims that are waited for, after the id `marker`, each with its instance."""

    @rpc_call(Role.ADMIN)
    def withdraw_claims(self, context: Context, claims: IdList) -> None:
        """Stop waiting for these claims. The rest of their batches keep their places."""

    # Nova

    @rpc_call(Role.READER)
    def get_nova_role(self, context: Context) -> NovaRole:
        """Whether the scheduler serves a Nova, and so answers a `NovaClient`."""

    # Plans

    @rpc_call(Role.AUDITOR)
    def solve_problem(self, context: Context, problem: PlanningProblem) -> Solution:
        """Make a plan on a copy of the ledger."""

    @rpc_call(Role.ADMIN)
    def hold_room(self, context: Context, plan: Uuid, room: RoomToHold, seconds: HoldTime) -> None:
        """Hold the room that a plan frees, for this long from now. 0 ends the hold."""

    # Flavors

    @rpc_cast(Role.ADMIN)
    def update_flavors(self, flavors: Flavors) -> None:
        """Replace the scheduler's copy of the conductor's flavors, for which the pack strategy keeps room."""
