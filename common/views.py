"""Read-only views of the scheduler's ledger and of an agent's journal."""

from enum import StrEnum

from roost.common.claims import Claim, ClaimState, Power
from roost.common.guests import GuestStatus
from roost.common.orders import Outcome, Purpose
from roost.common.reports import ClaimStatus
from roost.common.resources import NodeFacts, Writer
from roost.common.wire import Value, View


class NodeState(StrEnum):
    UP = "up"
    DISABLED = "disabled"
    DOWN = "down"
    FENCED = "fenced"


class ClaimView(Value, frozen=True):
    claim: Claim
    state: ClaimState
    power: Power
    writer: Writer
    node_name: str
    agent: str
    instance_name: str = ""
    """Only a conductor knows it."""


class ProviderView(View, frozen=True):
    """A pool, or a device of a node."""

    id: str
    name: str
    capacity: dict[str, int]
    used: dict[str, int]
    traits: list[str]
    aggregates: list[str]


class NodeView(ProviderView, frozen=True):
    """`capacity` and `used` include its devices, and leave out pools."""

    state: NodeState
    reason: str
    disabled: str | None
    """The operator's reason, which may be empty, or None unless the node is disabled. It is set in any `state`."""
    agent: str
    driver: str
    epoch: int
    zone: str | None
    instances: int


class NodeDetail(NodeView, frozen=True):
    facts: NodeFacts
    devices: list[ProviderView]
    pools: list[str]
    claims: list[ClaimView]
    failed_builds: int = 0
    """Recent builds that failed here through no fault of their requests. They make the node a last choice."""


class Location(Value, frozen=True):
    """The agent that currently takes a node's orders."""

    agent: str
    fenced: bool


class ClaimDetail(Value, frozen=True):
    """What a conductor needs to tell which of an instance's claims has the newest guest."""

    serial: int = -1
    """That of the claim's last order, or -1 if the journal has none."""
    purpose: Purpose | None = None
    outcome: Outcome | None = None
    """That order's outcome: PENDING while the driver is at work, and None if the work was cut short."""
    has_disks: bool = True
    instance_record: str = ""


class JournalView(Value, frozen=True):
    """What an agent's journal and driver hold on some nodes."""

    held: tuple[ClaimStatus, ...]
    guests: dict[str, Power]
    """The power state of each guest, by claim id."""
    details: dict[str, ClaimDetail] = {}
    """By claim id, if instances were named. Agents of the first release give none."""


class GuestState(Value, frozen=True, array_like=True):
    """What the ledger knows of a claim's guest."""

    claim: str
    instance: str
    power: Power
    at: tuple[int, int]
    """The node's epoch and sequence number."""
    node: str = ""
    status: GuestStatus | None = None
    digest: int | None = None
    """`Claim.digest`."""


class NodeBucket(Value, frozen=True):
    """The nodes whose ids hash to one bucket. The digest changes when a guest on them stops, vanishes, runs again
    or has a new status, and when a report shows that the ledger was wrong about their claims.
    """

    index: int
    digest: int
    guests: list[GuestState]
    """The guests on the bucket's nodes, except on fenced ones."""
    nodes: list[str] = []
    """Those nodes."""
