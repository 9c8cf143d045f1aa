"""Instances, flavors and operations: the conductor's request and response types."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

from msgspec import Meta

from roost.common.claims import Priority, TimeLimit
from roost.common.guests import GuestConfig, Ports, PublishedPort
from roost.common.requests import MAX_INSTANCES, Explanation, Group, Hints, NodeNames, Properties, Resources
from roost.common.resources import Feature, Kind
from roost.common.sharing.queue import QueuePlace
from roost.common.views import NodeState
from roost.common.wire import Handle, Name, Text, Value, View

Names = Annotated[Sequence[Name], Meta(max_length=MAX_INSTANCES)]
IMMOVABLE = "it is marked as immovable"


class InstanceState(StrEnum):
    SCHEDULING = "scheduling"
    BUILDING = "building"
    ACTIVE = "active"
    STOPPING = "stopping"
    STOPPED = "stopped"
    STARTING = "starting"
    MOVING = "moving"
    VERIFY = "verify"
    DELETING = "deleting"
    ERROR = "error"
    WAITING = "waiting"
    FINISHED = "finished"
    PREEMPTED = "preempted"

    @property
    def busy(self) -> bool:
        """Whether an operation is in progress. The other states last until someone acts, or the guest dies."""
        return self not in _AT_REST


ENDED = (InstanceState.FINISHED, InstanceState.PREEMPTED)
"""The states of an instance whose guest and claims have gone, on terms that its owner chose."""
_AT_REST = {InstanceState.ACTIVE, InstanceState.STOPPED, InstanceState.VERIFY, InstanceState.ERROR, *ENDED}


class Operation(StrEnum):
    CREATE = "create"
    STOP = "stop"
    START = "start"
    RESIZE = "resize"
    MIGRATE = "migrate"
    LIVE_MIGRATE = "live-migrate"
    EVACUATE = "evacuate"
    CONFIRM = "confirm"
    REVERT = "revert"
    DELETE = "delete"
    REBOOT = "reboot"
    END = "end"


class OperationSpec(NamedTuple):
    state: InstanceState
    """The instance's state while the operation is in progress."""
    feature: Feature
    """The feature that the node's driver must support."""
    then: InstanceState | None = None
    """The state that follows, in an operation that is two orders to the instance's agent."""


OPERATIONS = {
    Operation.STOP: OperationSpec(InstanceState.STOPPING, Feature.STOP),
    Operation.START: OperationSpec(InstanceState.STARTING, Feature.STOP),
    Operation.REBOOT: OperationSpec(InstanceState.STOPPING, Feature.STOP, then=InstanceState.STARTING),
    Operation.RESIZE: OperationSpec(InstanceState.MOVING, Feature.RESIZE),
    Operation.MIGRATE: OperationSpec(InstanceState.MOVING, Feature.MIGRATE),
    Operation.LIVE_MIGRATE: OperationSpec(InstanceState.MOVING, Feature.LIVE_MIGRATE),
    Operation.EVACUATE: OperationSpec(InstanceState.MOVING, Feature.EVACUATE),
}
"""The operations that begin on an idle instance that has a guest."""


class Flavor(View, frozen=True):
    name: Handle
    resources: Resources
    extra_specs: Properties = {}
    kind: Kind | None = None
    """The kind of each instance whose request gives none."""


class Sizing(Value, frozen=True, kw_only=True):
    """A flavor, or amounts, or a flavor with some of its amounts and extra specs replaced."""

    flavor: Name | None = None
    resources: Resources = {}
    extra_specs: Properties = {}


class Placing(Sizing, frozen=True, kw_only=True):
    """Everything that affects where, when and for how long an instance is placed."""

    kind: Kind | None = None
    """By default, whatever the chosen node runs."""
    image: Text = ""
    image_properties: Properties = {}
    group: Name | None = None
    """The name or id of a stored group."""
    zone: Name | None = None
    hints: Hints = {}
    avoid: NodeNames = ()
    force: NodeNames = ()
    ports: Ports = ()
    """The ports of the node that a container publishes."""
    queue: bool = False
    """Wait for room or quota, in place of a refusal."""
    priority: Priority = 0
    time_limit: TimeLimit | None = None
    """The instance is ended this many seconds after it starts."""
    preemptible: bool = False
    job: bool = False
    """The instance is ended when its guest stops by itself."""
    flavor_overridden: bool = False
    """Set by the conductor, if `resources` or `extra_specs` change the flavor."""


class ProjectPlacing(Placing, frozen=True, kw_only=True):
    project: Name | None = None
    """By default the caller's own. Naming another needs a role that sees all projects."""


class Build(ProjectPlacing, frozen=True, kw_only=True):
    name: Handle
    count: Annotated[int, Meta(ge=1, le=MAX_INSTANCES)] = 1
    """Several instances are named NAME-1, NAME-2 and so on. Either all are placed or none is."""
    user_data: str = ""
    """For cloud-init, in a VM or a bare-metal machine."""
    ssh_keys: tuple[str, ...] = ()
    """Public keys, each as one line of an `authorized_keys` file."""
    command: tuple[str, ...] = ()
    """Replaces the command of a container's image."""
    environment: dict[str, str] = {}
    recreate: bool = False
    """A drain, an evacuation or a migration may make the container again on another node, without its files."""
    immovable: bool = False
    """Plans and drains leave it where it is."""

    @property
    def config(self) -> GuestConfig:
        return GuestConfig(self.user_data, self.ssh_keys, self.command, self.environment)

    def __repr__(self) -> str:
        return f"Build(name={self.name!r}, count={self.count})"  # the other fields may hold secrets


class InstanceView(View, frozen=True):
    id: str
    name: str
    state: InstanceState
    node: str | None
    resources: dict[str, int]
    pinned_cpus: list[int]
    reason: str | None
    explanation: Explanation | None
    power: str
    kind: Kind | None
    image: str
    flavor: str | None
    extra_specs: Properties
    group: str | None
    zone: str | None
    pool: str | None
    project: str
    claim: str | None
    node_id: str | None
    request_id: str
    operation: Operation
    """The operation in progress, or else the last one."""
    failed: bool
    """`operation` did not do what was asked, and `reason` says why."""
    node_state: NodeState | None = None
    """While its node is `down` or `fenced`, `power` is only what the node last reported."""
    user: str = ""
    created_at: float | None = None
    """In seconds since 1970. None for an instance of the first release."""
    addresses: list[str] = []
    ports: list[PublishedPort] = []
    exit_code: int | None = None
    """That of a container that has ended."""
    out_of_memory: bool = False
    recreate: bool = False
    flavor_overridden: bool = False
    error_code: str | None = None
    """That of the scheduler's refusal, such as `over_quota`, if `operation` failed for one."""
    queue: QueuePlace | None = None
    """While it waits, and a scheduler answers."""
    priority: int = 0
    preemptible: bool = False
    job: bool = False
    time_limit: float | None = None
    ends_at: float | None = None
    """When its time limit passes or, if that is sooner, its notice of eviction."""
    immovable: bool = False


class InstancePlace(View, frozen=True):
    """An instance as a row of an instance file: its node, and what it asked for."""

    id: str
    name: str
    project: str
    node: str | None
    pool: str
    resources: dict[str, int]
    extra_specs: Properties
    kind: Kind | None
    zone: str | None
    group: Group | None
    immovable: bool


class Departure(View, frozen=True):
    """What a drain or an evacuation does, or would do, with one instance."""

    instance: str
    name: str
    operation: Operation | None
    """None if the instance cannot be moved now."""
    destination: str | None
    """In a dry run, the node that the instance would move to."""
    reason: str | None
    fresh_disk: bool = False
    """It starts afresh from its image, because its disk is on the fenced node or because it is recreated."""
    node: str | None = None
    """The node that it leaves."""


class FencingCost(View, frozen=True):
    """What is at stake if a node is fenced and evacuated."""

    node: str
    fenced: bool
    agent_answers: bool
    """It is not fenced yet, and its agent answered just now, so it is probably not off."""
    instances: list[str]
    """The names of the instances that live on it."""
    fresh_disks: list[str]
    """Those whose disks are on the node, and would start afresh from their images."""


class Difference(View, frozen=True):
    """One disagreement that an audit found."""

    kind: str
    claim: str | None
    node: str | None
    detail: str
    advice: str = ""


class AuditResult(View, frozen=True):
    nodes: int
    claims: int
    instances: int
    differences: list[Difference]
