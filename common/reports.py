"""What agents tell the scheduler. Each message carries whole states, so the order of delivery does not matter."""

from typing import Annotated

from msgspec import Meta

from roost.common.claims import Claim, ClaimState, Power
from roost.common.guests import GuestStatus
from roost.common.resources import NodeSpec, Seeds
from roost.common.wire import Counter, Name, Seconds, Text, Uuid, Value

MAX_NODES_PER_MESSAGE = 1000


class Applicant(Value, frozen=True):
    """A node that an agent asks to register."""

    id: Uuid
    name: Name
    after: Counter = 0
    """The last epoch that the agent knows of. If the ledger has a later one, nothing is granted; so a
    registration that is delayed or repeated cannot take the node from a newer one."""
    aggregates: tuple[Name, ...] = ()


class Registration(Value, frozen=True):
    agent: Name
    interval_s: Annotated[float, Meta(gt=0, le=86400)]
    nodes: Annotated[tuple[Applicant, ...], Meta(max_length=MAX_NODES_PER_MESSAGE)]
    seeds: Seeds = Seeds()


class Grant(Value, frozen=True):
    """The answer for one node of a registration."""

    node: Uuid
    epoch: Counter
    granted: bool
    refusal: str = ""
    """Why the node was rejected, if retrying with this epoch will not help."""
    returning: bool = False
    """The node was fenced, so the agent must fetch its drop orders before it starts a guest."""
    journal: str = ""
    """The id of the journal that the node's last snapshot came from."""


class ClaimStatus(Value, frozen=True):
    """A claim with its state and its guest's power state, as the agent's journal records them."""

    claim: Claim
    state: ClaimState = ClaimState.CLAIMED
    power: Power = Power.NONE
    status: GuestStatus | None = None


Held = ClaimStatus
"""An alias that client programs may import."""


class Usage(Value, frozen=True):
    """The new state of one claim. `held` is absent once the claim is gone."""

    node: Uuid
    epoch: Counter
    seq: Counter
    claim: Uuid
    held: ClaimStatus | None = None
    request_id: Text = ""


class Snapshot(Value, frozen=True):
    """The full state of one node. It overrides every message with a lower sequence number."""

    spec: NodeSpec
    epoch: Counter
    seq: Counter
    held: tuple[ClaimStatus, ...] = ()
    metrics: dict[Name, float] = {}


def parts_of(spec: NodeSpec) -> int:
    """Its devices and NUMA cells, which add to the size of a snapshot as its claims do."""
    return len(spec.devices) + len(spec.facts.cells)


class Report(Value, frozen=True):
    agent: Name
    journal: Uuid
    interval_s: Annotated[float, Meta(gt=0, le=86400)]
    stamp: Seconds
    """The agent's running time, which it journalled before it took the snapshots."""
    snapshots: Annotated[tuple[Snapshot, ...], Meta(max_length=MAX_NODES_PER_MESSAGE)]


class Owner(Value, frozen=True):
    """The agent that serves a node. Standby agents watch it."""

    epoch: int
    """The last epoch that was granted, or 0."""
    agent: str = ""
    """Empty if the ledger has no such node."""
    seq: int = 0
    """The sequence number of the last snapshot in this epoch. It increases while the agent keeps reporting."""
    interval_s: float = 0
