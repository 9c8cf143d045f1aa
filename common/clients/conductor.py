"""The conductor's RPC methods. Their handlers are in conductor/actions/."""

# mypy: disable-error-code="empty-body"

from roost.common import bus
from roost.common.clients.base import PAGE, Client, IdList, Limit, rpc_call, rpc_cast
from roost.common.context import Context, Role
from roost.common.guests import GuestConfig
from roost.common.instances import Build, Departure, FencingCost, InstanceState, InstanceView, Names, Sizing
from roost.common.orders import Order
from roost.common.planning.limits import AT_ONCE, HOLD_S
from roost.common.planning.plans import (
    AtOnce,
    HoldTime,
    Loss,
    LossReport,
    NodeChoice,
    PlanRequest,
    PlanView,
)
from roost.common.planning.recovery import PowerStatus, RecoveryView
from roost.common.planning.rolls import Roll, RollProgress
from roost.common.sharing.quotas import ProjectUsage
from roost.common.trash import EntryIds, RestoredDisk, TrashEntry, TrashListing
from roost.common.views import NodeView
from roost.common.wire import Handle, Name, Seconds, Text, Uuid


class ConductorClient(Client):
    """A call returns once its change is stored. A retry with the same request id begins no second operation."""

    topic = bus.CONDUCTOR

    # Instances

    @rpc_call(Role.MEMBER)
    def build_instances(self, context: Context, request: Build) -> list[InstanceView]:
        """Store a request for instances. They are built in the background."""

    @rpc_call(Role.READER)
    def get_instances(
        self,
        context: Context,
        instances: Names | None = None,
        marker: Text = "",
        limit: Limit = PAGE,
        *,
        project: Name | None = None,
        node: Name | None = None,
        state: InstanceState | None = None,
    ) -> list[InstanceView]:
        """The named instances that exist or, with no names, a page of those that match, after the id `marker`."""

    @rpc_call(Role.MEMBER)
    def delete_instance(self, context: Context, instance: Name) -> InstanceView:
        """Delete an instance, in whatever state it is."""

    @rpc_call(Role.MEMBER)
    def stop_instance(self, context: Context, instance: Name) -> InstanceView:
        """Stop a guest. It keeps its claim."""

    @rpc_call(Role.MEMBER)
    def start_instance(self, context: Context, instance: Name) -> InstanceView:
        """Start a stopped guest."""

    @rpc_call(Role.MEMBER)
    def reboot_instance(self, context: Context, instance: Name) -> InstanceView:
        """Stop a running guest, and start it again."""

    @rpc_call(Role.MEMBER)
    def get_instance_log(self, context: Context, instance: Name) -> str:
        """The end of a guest's console or output."""

    @rpc_call(Role.MEMBER)
    def get_instance_config(self, context: Context, instance: Name) -> GuestConfig:
        """The user data, SSH keys, command and environment of an instance of the caller's own project."""

    @rpc_call(Role.MEMBER)
    def resize_instance(self, context: Context, instance: Name, request: Sizing) -> InstanceView:
        """Resize an instance. It then waits in the state `verify` for `confirm_move` or `revert_move`."""

    @rpc_call(Role.MEMBER)
    def migrate_instance(
        self, context: Context, instance: Name, *, live: bool = False, node: Name | None = None
    ) -> InstanceView:
        """Move an instance to another node. Only an admin may name that node."""

    @rpc_call(Role.MEMBER)
    def mark_instance(self, context: Context, instance: Name, *, immovable: bool) -> InstanceView:
        """Say whether plans and drains must leave an instance where it is."""

    @rpc_call(Role.MEMBER)
    def confirm_move(self, context: Context, instance: Name) -> InstanceView:
        """Keep a resize, and drop the former claim."""

    @rpc_call(Role.MEMBER)
    def revert_move(self, context: Context, instance: Name) -> InstanceView:
        """Undo a resize."""

    @rpc_call(Role.ADMIN)
    def adopt_instance(self, context: Context, claim: Uuid, name: Handle | None = None) -> InstanceView:
        """Make an instance from a guest that the database does not know. By default it has the name that it had."""

    # Projects

    @rpc_call(Role.READER)
    def get_usage(
        self, context: Context, project: Name | None = None, since: Seconds = 0, until: Seconds | None = None
    ) -> list[ProjectUsage]:
        """The hours of each resource class by project, between two times in seconds since 1970."""

    @rpc_cast(Role.ADMIN)
    def queue_changed(self) -> None:
        """A scheduler has started a waiting request, or ordered an eviction."""

    # Nodes

    @rpc_call(Role.ADMIN)
    def drain_node(self, context: Context, node: Name, *, cold: bool = False, dry_run: bool = False) -> list[Departure]:
        """Disable a node and migrate its instances: live, where the guest runs and the driver can."""

    @rpc_call(Role.ADMIN)
    def drain_nodes(
        self, context: Context, nodes: NodeChoice, *, cold: bool = False, dry_run: bool = False
    ) -> list[Departure]:
        """Drain several nodes by one plan."""

    @rpc_call(Role.ADMIN)
    def evacuate_nodes(self, context: Context, nodes: NodeChoice, *, dry_run: bool = False) -> list[Departure]:
        """Evacuate several fenced nodes by one plan."""

    @rpc_call(Role.AUDITOR)
    def get_fencing_cost(self, context: Context, node: Name) -> FencingCost:
        """Whether a node's agent still answers, and which disks an evacuation would start afresh."""

    @rpc_call(Role.ADMIN)
    def fence_node(self, context: Context, node: Name) -> NodeView:
        """Record that a node is off. This permits evacuation, and frees nothing."""

    @rpc_call(Role.ADMIN)
    def evacuate_node(self, context: Context, node: Name, *, dry_run: bool = False) -> list[Departure]:
        """Rebuild a fenced node's instances elsewhere."""

    @rpc_call(Role.ADMIN)
    def enable_node(self, context: Context, node: Name) -> NodeView:
        """Let a node take new work, and lift its fence."""

    @rpc_call(Role.ADMIN)
    def remove_node(self, context: Context, node: Name, *, force: bool = False) -> NodeView:
        """Forget a node that is empty or fenced. With `force`, the instances still on it are lost."""

    @rpc_call(Role.ADMIN)
    def get_drop_orders(self, context: Context, nodes: IdList) -> list[Order]:
        """The drop orders for an agent whose nodes were fenced. Raises `Busy` while the nodes are being evacuated."""

    # Plans. One is given by its id, or by the start of that.

    @rpc_call(Role.AUDITOR)
    def plan_loss(self, context: Context, loss: Loss) -> LossReport:
        """Which instances would find no room if some nodes were lost."""

    @rpc_call(Role.ADMIN)
    def create_plan(self, context: Context, request: PlanRequest) -> PlanView:
        """Make and store a plan. Nothing moves until it is applied."""

    @rpc_call(Role.AUDITOR)
    def get_plans(self, context: Context) -> list[PlanView]:
        """The stored plans, newest first, without their moves."""

    @rpc_call(Role.AUDITOR)
    def get_plan(self, context: Context, plan: Name, *, moves: bool = True) -> PlanView:
        """One plan, with its progress."""

    @rpc_call(Role.ADMIN)
    def apply_plan(self, context: Context, plan: Name, at_once: AtOnce = AT_ONCE, hold: HoldTime = HOLD_S) -> PlanView:
        """Begin a plan's moves, or go on with them. Its room is held until `hold` seconds after the last."""

    @rpc_call(Role.ADMIN)
    def cancel_plan(self, context: Context, plan: Name) -> PlanView:
        """Begin no more of a plan's moves, and give up the room that it holds."""

    # Rolling maintenance

    @rpc_call(Role.ADMIN)
    def take_roll(self, context: Context, aggregate: Name, runner: Uuid) -> Roll:
        """Begin or resume an aggregate's roll. Raises `Conflict` while another runner has it."""

    @rpc_call(Role.ADMIN)
    def save_roll(
        self, context: Context, aggregate: Name, runner: Uuid, progress: RollProgress, *, release: bool = False
    ) -> None:
        """Store a roll's progress, and renew its lease or give it up. One that is released with no progress ends."""

    # Recovery

    @rpc_call(Role.AUDITOR)
    def get_recoveries(self, context: Context) -> list[RecoveryView]:
        """The last recovery of each node, newest first."""

    @rpc_call(Role.ADMIN)
    def recover_node(self, context: Context, node: Name) -> RecoveryView:
        """Power off, fence and evacuate a node that is down, whatever holds its recovery back."""

    @rpc_call(Role.ADMIN)
    def get_power_status(self, context: Context, node: Name) -> PowerStatus:
        """Ask a node's fence device whether the node is on."""

    # The trash

    @rpc_call(Role.AUDITOR)
    def get_trash(self, context: Context, node: Name | None = None) -> TrashListing:
        """The discarded disks of all nodes and pools, or those of one node and its pools, oldest first."""

    @rpc_call(Role.ADMIN)
    def restore_trash(self, context: Context, entry: Uuid, instance: Name | None = None) -> RestoredDisk:
        """Make an entry the disk of a stopped instance, by default its own. The disk that it had goes to the trash."""

    @rpc_call(Role.ADMIN)
    def empty_trash(self, context: Context, entries: EntryIds) -> list[TrashEntry]:
        """Erase entries before their time. If one of them cannot be found, none is erased."""
