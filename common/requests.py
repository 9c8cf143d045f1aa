"""What a caller asks of the scheduler, and the answers."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from roost.common.claims import PLAIN_TERMS, Allocations, Claim, Terms
from roost.common.guests import Firmware, Ports, Setting
from roost.common.resources import Feature, Kind
from roost.common.wire import Counter, Name, Scalar, Seconds, Text, Uuid, Value, View

MAX_INSTANCES = 1000
MAX_KEYS = 256
KEPT_REFUSALS = 1000
SHOWN_REFUSALS = 100

Resources = Annotated[dict[str, int], Meta(max_length=MAX_KEYS)]
Properties = Annotated[dict[Name, Scalar], Meta(max_length=MAX_KEYS)]
Hints = Annotated[dict[Name, tuple[Annotated[str, Meta(max_length=4096)], ...]], Meta(max_length=MAX_KEYS)]
Ids = Annotated[tuple[Uuid, ...], Meta(max_length=MAX_INSTANCES)]
NodeNames = Annotated[tuple[Name, ...], Meta(max_length=MAX_INSTANCES)]


class GroupPolicy(StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"


class Group(Value, frozen=True):
    """A server group. It need not be stored: its members are the claims that carry its id."""

    id: Uuid
    policy: GroupPolicy
    max_server_per_host: Annotated[int, Meta(ge=1, le=10_000)] = 1
    domain: Name | None = None
    """An aggregate metadata key, such as `rack`. The policy then applies to its values instead of to nodes."""
    name: Text = ""
    project: Text = ""


class Move(Value, frozen=True):
    """Extra constraints for a resize, migration or evacuation, where the instances already have claims."""

    stay: bool = False
    """Prefer a node where the instance already is."""
    pool: Uuid | None = None
    """The provider that must hold the disk."""
    copy_of: Uuid | None = None
    """The claim whose disk will be copied, so that the new disk needs room of its own."""
    fenced: Uuid | None = None
    """Reserve only while this node is fenced."""
    companions: Ids = ()
    """Members of an affinity group that move too, so that the policy is checked against their destinations."""
    sources: Ids = ()
    """The nodes that they leave, if there are several."""
    same_shape: bool = False
    """It is no resize, so neither quota nor room that is held for the queue refuses it."""
    may_leave: bool = False
    """With `stay`: if this is refused, the caller asks for other nodes. So the refusal is not logged or counted."""


class Request(Value, frozen=True):
    """A request to place some instances of one shape. Either all are reserved or none is."""

    instances: Annotated[tuple[Uuid, ...], Meta(min_length=1, max_length=MAX_INSTANCES)]
    resources: Resources
    extra_specs: Properties = {}
    group: Group | None = None
    zone: Name | None = None
    claims: Ids = ()
    """An id for each instance's claim. By default they derive from the request id and the instance."""
    kind: Kind | None = None
    features: tuple[Feature, ...] = ()
    """What the node's driver must be able to do."""
    project: Text = ""
    user: Text = ""
    flavor: Text = ""
    image: Text = ""
    image_properties: Properties = {}
    hints: Hints = {}
    avoid: NodeNames = ()
    """Nodes not to use, by id or name."""
    force: NodeNames = ()
    """The only nodes to use, by id or name. Every rule still applies to them."""
    move: Move | None = None
    known_claims: Ids | None = None
    """The instances' other claims. If the ledger has one that is not listed, the request is refused."""
    cautious: bool = False
    """An instance may have a guest that the ledger has lost, so wait while the ledger is catching up."""
    ports: Ports = ()
    settings: tuple[Setting, ...] = ()
    """What the node's driver must honour."""
    awaits_image: bool = False
    """The image may be so new that no agent has reported it. A refusal for want of it is marked `provisional`."""
    firmware: Firmware | None = None
    """What the instance was created with. If None, the extra specs and image properties say."""
    terms: Terms = PLAIN_TERMS
    queue: bool = False
    """Wait for room or quota. Like `preempts`, it is for conductors, which get `Waiting` and later ask again."""
    preempts: bool = False
    """If there is no room, evict preemptible instances."""
    waiting_since: Seconds | None = None
    """Its time of arrival in the queue. By default, when the scheduler gets it."""


class Selection(Value, frozen=True):
    """A node for one instance. The first of each list is reserved; the alternates hold nothing."""

    claim: Uuid
    node: str
    node_name: str
    allocations: Allocations
    agent: str
    epoch: Counter
    deadline: Seconds
    """The time on the node's own clock after which its agent refuses the claim."""
    decision: Claim | None = None
    """The whole reserved claim, including its pool, NUMA cells and pinned CPUs. Alternates have none."""


class Step(View, frozen=True):
    rule: str
    left: int
    """The number of nodes that pass this rule and all before it."""


class Miss(View, frozen=True):
    node: str
    node_name: str
    reason: str


class Explanation(View, frozen=True):
    """Why a request was refused."""

    nodes: int
    steps: tuple[Step, ...]
    nearest: tuple[Miss, ...]
    never_fits: bool
    """The request would be refused even if every node were empty and in service."""
    placed: int = 0
    """How many instances of the request had been placed before one failed to fit."""
    gave_up: bool = False
    """The search for providers ran out of steps, so a node may have had room."""

    @property
    def funnel(self) -> str:
        return " > ".join([f"{self.nodes} nodes", *(f"{step.rule} {step.left}" for step in self.steps)])

    @property
    def summary(self) -> str:
        if not self.nodes:
            return "there are no nodes: no agent has registered one"
        verdict = "no node can ever fit it" if self.never_fits else "no node has room for it now"
        if self.placed:
            verdict = f"there is room for only {self.placed} of the instances"
        if self.gave_up:
            verdict = "the search gave up, as the request has too many combinations of providers to try"
        nearest = "".join(f"; nearest: {miss.node_name} {miss.reason}" for miss in self.nearest[:1])
        return f"{verdict} ({self.funnel}){nearest}"


class Refusal(View, frozen=True):
    at: float
    request_id: str
    project: str
    count: int
    resources: dict[str, int]
    summary: str
    explanation: Explanation
    instance: str = ""
    """The id of the first instance. Empty if the build was refused for quota before it was stored."""
    name: str = ""
    """Its name, which a conductor fills in."""
    user: str = ""
    operation: str = ""
    """`create`, `resize`, `migrate`, `live-migrate` or `evacuate`. Under Nova, `boot`, `move` or `rebuild`."""
    flavor: str = ""
    extra_specs: Properties = {}
    error_code: str = ""
    """`no_valid_host` or `over_quota`."""


RequestBatch = Annotated[tuple[Request, ...], Meta(min_length=1, max_length=MAX_INSTANCES)]
"""Requests of one instance each. Either all are reserved or none is."""
