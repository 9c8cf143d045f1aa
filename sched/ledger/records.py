"""The ledger's records. Each is immutable, has an `id`, and is stored whole as one row of JSON."""

from msgspec import field

from roost.common.claims import Allocations, CellClaim, Claim, ClaimState, Power
from roost.common.guests import GuestStatus
from roost.common.instances import Flavor
from roost.common.names import SHARING_TRAIT
from roost.common.planning.problems import RoomToHold
from roost.common.requests import Group, Request
from roost.common.resources import Amounts, Inventory, NodeFacts, Writer
from roost.common.wire import Value


class Provider(Value, frozen=True):
    id: str
    name: str
    root: str
    parent: str | None = None
    generation: int = 0
    inventories: dict[str, Inventory] = {}
    traits: dict[str, Writer] = {}
    aggregates: dict[str, Writer] = {}
    """By aggregate id."""
    writer: Writer = Writer.AGENT
    cell: int | None = None
    address: str = ""
    updated_at: float = 0

    @property
    def is_pool(self) -> bool:
        return SHARING_TRAIT in self.traits


class Node(Value, frozen=True):
    """A root provider where workloads run. The node has the same id as that provider."""

    id: str
    agent: str
    epoch: int
    interval_s: float
    facts: NodeFacts = NodeFacts()
    digest: str = ""
    """A hash of the agent's last `NodeSpec`, so that an unchanged spec is skipped."""
    journal: str = ""
    disabled: str | None = None
    """The operator's reason, if the node is disabled."""
    fenced: bool = False
    returning: bool = False
    """The node was fenced and has registered again, but has not yet sent a snapshot."""
    numa_usage: tuple[CellClaim, ...] = field(default=(), name="seated")
    """NUMA cell usage on a node that picks its guests' cells itself (nova-compute), so that claims do not show it."""
    corrected_at: int = 0
    """The sequence number of the last report that showed the ledger to be wrong about the node's claims."""
    found_down_at: float = 0
    """When a scheduler logged that the node is down, until one logs that it is back. It decides nothing else."""


class Heartbeat(Value, frozen=True):
    """When a node's last snapshot in its current epoch arrived, and the metrics that it carried."""

    id: str
    seq: int
    stamp: float
    heard_at: float
    """On the scheduler's wall clock. It decides only whether the node gets new work, and never frees a claim."""
    metrics: dict[str, float] = {}
    settled_at: float = 0
    """Up to this time, the fleet's silence has been counted or forgiven: see `fleet.liveness`."""


class ClaimRecord(Value, frozen=True):
    """A claim with its state in the ledger. `claims.lifecycle` sets the state, which is GONE until it is admitted."""

    claim: Claim
    state: ClaimState = ClaimState.GONE
    epoch: int = 0
    seq: int = 0
    deadline: float = 0
    power: Power = Power.NONE
    writer: Writer = Writer.AGENT
    generation: int = 0
    consumer_type: str = ""
    updated_at: float = 0
    reported_id: str = ""
    """The id under which its agent holds the claim, if a restored ledger has given that id out again."""
    status: GuestStatus | None = None

    @property
    def id(self) -> str:
        return self.claim.id


class Tombstone(Value, frozen=True):
    """Keeps a late cast from reviving a dropped claim, until a later snapshot arrives."""

    node: str
    claim: str
    epoch: int
    seq: int

    @property
    def id(self) -> str:
        return f"{self.node}/{self.claim}"


class Removal(Value, frozen=True):
    """Keeps a late snapshot from reviving a removed node."""

    id: str
    epoch: int


class Aggregate(Value, frozen=True):
    """The name and metadata of an aggregate. Providers refer to an aggregate by id, even if it has no such record."""

    id: str
    name: str
    zone: str | None = None
    metadata: dict[str, str] = {}


class CustomClass(Value, frozen=True):
    id: str
    updated_at: float = 0


class CustomTrait(Value, frozen=True):
    id: str
    updated_at: float = 0


class FlavorCatalog(Value, frozen=True):
    """The flavors that a conductor last sent. There is one such record, and only `PackWeigher` uses it."""

    flavors: tuple[Flavor, ...]
    id: str = "flavors"


class Quota(Value, frozen=True):
    """A project's own limits, by resource class or `instances`. For the others it has those of the default quota."""

    id: str
    limits: dict[str, int] = {}
    preemptible_limits: dict[str, int] = {}
    max_priority: int | None = None


class Share(Value, frozen=True):
    """A project's share of the fleet: its largest fraction of any resource class."""

    id: str
    current: float
    recent: float
    """A moving average, up to `at`. Since then the share has been `current`."""
    at: float


class WaitingRequest(Value, frozen=True):
    id: str
    request: Request
    """With its claim ids filled in."""
    request_id: str
    since: float
    amounts: Amounts
    """What each instance takes."""
    kind: int
    """A hash of all that decides where one of its instances fits."""
    constraints: int
    """Like `kind`, but without the amounts, so requests that share it compete for the same nodes."""
    size: int
    """In bytes."""
    preempting: bool = False
    """Its victims are chosen, and it waits for them to go."""
    ready: bool = False
    """It has left the queue, and its conductor is to ask again."""


class Hold(Value, frozen=True):
    """Room that is kept for the waiting request with the same id."""

    id: str
    priority: int
    """The `precedence` of the request."""
    nodes: Allocations
    """By node, how much of what is free there must stay free."""
    pools: Allocations = {}
    start_at: float | None = None
    """When time limits will have freed the rest, if they will."""
    contested: tuple[str, ...] = ()
    """What amounts cannot hold, such as NUMA cells. A request that wants one of these stays off the nodes."""
    evicting_since: float | None = None
    """Set if the room comes from evictions. Then the hold binds every request, whatever its priority."""
    claims: tuple[Claim, ...] = ()
    """With evictions, the placement that was proved."""
    rank: int = 0
    """Without evictions, its order among the holds that have none. It does not bind an earlier hold's request."""
    shortfall: float = 0
    """With no `start_at`, how far the worst of its nodes is from fitting. Another node must be nearer to replace it."""


class PlanHold(Value, frozen=True):
    """Room that the plan with the same id frees."""

    id: str
    room: RoomToHold
    until: float


class Eviction(Value, frozen=True):
    """An order to end the preemptible instance of the claim with the same id."""

    id: str
    node: str
    for_request: str
    cause: str
    at: float
    abandoned: bool = False
    """Nobody carried it out in time. The record keeps the claim from being chosen again at once."""


FleetRecord = (
    Provider | Node | Heartbeat | Tombstone | Removal | Aggregate | Group | CustomClass | CustomTrait | FlavorCatalog
) | (Quota | Share | WaitingRequest | Hold | Eviction | PlanHold)
Record = FleetRecord | ClaimRecord

TABLE_NAMES: dict[type[Record], str] = {
    FlavorCatalog: "catalogues",
    CustomClass: "custom_classes",
    CustomTrait: "custom_traits",
    Aggregate: "aggregates",
    Group: "server_groups",
    Provider: "providers",
    Node: "nodes",
    Heartbeat: "pulses",
    ClaimRecord: "claims",
    Tombstone: "tombstones",
    Removal: "removals",
    Quota: "quotas",
    Share: "shares",
    WaitingRequest: "waiting_requests",
    Hold: "holds",
    Eviction: "evictions",
    PlanHold: "plan_holds",
}
