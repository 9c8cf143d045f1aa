"""What an operator asks of a plan, and the answers."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, field

from roost.common.errors import InvalidInput
from roost.common.instances import Operation, ProjectPlacing
from roost.common.planning.limits import (
    MAX_AT_ONCE,
    MAX_COUNT,
    MAX_HOLD_S,
    MAX_MOVES,
    MAX_TOLERANCE,
    TOLERANCE,
)
from roost.common.requests import NodeNames
from roost.common.wire import Name, Value, View

MAX_NAMED = 20_000
"""The most stranded instances that one report names."""

AtOnce = Annotated[int, Meta(ge=1, le=MAX_AT_ONCE)]
HoldTime = Annotated[float, Meta(ge=0, le=MAX_HOLD_S)]


class NodeChoice(Value, frozen=True):
    """Some nodes by name or id, or those of an aggregate."""

    nodes: NodeNames = ()
    aggregate: Name | None = None

    def check(self) -> None:
        if bool(self.nodes) == bool(self.aggregate):
            raise InvalidInput("give either nodes or an aggregate")


class Loss(NodeChoice, frozen=True):
    each: Name | None = None
    """`node`, or a key of aggregate metadata: one case for each node, or for each value of the key."""
    nova: bool = False
    """Plan for Nova's servers, in a cloud that also has agents."""

    def check(self) -> None:
        if bool(self.nodes) + bool(self.aggregate) + bool(self.each) != 1:
            raise InvalidInput("say what is lost: either nodes, or an aggregate, or each")


class StrandedInstance(View, frozen=True):
    instance: str
    """Its name."""
    instance_id: str
    node: str
    reason: str


class LossCase(View, frozen=True):
    name: str
    nodes: int
    instances: int
    stranded: int
    proved: bool
    """No other way of placing the instances strands fewer. Otherwise `stranded` is only the best found."""
    at_least: int
    """How many are stranded for certain."""
    stranded_instances: list[StrandedInstance]
    """One report names at most `MAX_NAMED`."""
    node_names: list[str] = []


class LossReport(View, frozen=True):
    cases: list[LossCase]


class Goal(StrEnum):
    ROOM = "room"
    CONSOLIDATE = "consolidate"
    BALANCE = "balance"


class LoadMeasure(StrEnum):
    ALLOCATION = "allocation"
    LOAD = "load"


class PlanRequest(Value, frozen=True):
    goal: Goal
    max_moves: Annotated[int, Meta(ge=0, le=MAX_MOVES)] = MAX_MOVES
    aggregate: Name | None = None
    """Move instances only among its nodes."""
    shape: ProjectPlacing | None = None
    """For `room`: what to make room for."""
    count: Annotated[int, Meta(ge=1, le=MAX_COUNT)] | None = None
    """For `room`: how many are to fit. By default, as many as can."""
    by: LoadMeasure = LoadMeasure.ALLOCATION
    tolerance: Annotated[float, Meta(ge=0, le=MAX_TOLERANCE)] = TOLERANCE
    """For `balance`, like `by`. Nodes that differ by no more than this many percentage points are even."""
    nova: bool = False
    """Plan for Nova's servers, in a cloud that also has agents."""

    def check(self) -> None:
        if (self.goal is Goal.ROOM) != (self.shape is not None):
            raise InvalidInput("a plan for room needs a shape, and no other plan takes one")


class PlanState(StrEnum):
    PROPOSED = "proposed"
    APPLYING = "applying"
    CANCELLING = "cancelling"
    CANCELLED = "cancelled"
    DONE = "done"


class MoveProgress(StrEnum):
    PENDING = "pending"
    MOVING = "moving"
    DONE = "done"
    SKIPPED = "skipped"
    FAILED = "failed"


class PlannedMove(View, frozen=True):
    instance: str
    """Its name."""
    instance_id: str
    source: str = field(name="from")
    destination: str = field(name="to")
    source_id: str = field(name="from_id")
    destination_id: str = field(name="to_id")
    operation: Operation
    gain: float
    """More instances that fit, nodes emptied, or percentage points. Moves that gain only together share the gain."""
    purpose: str
    group: str | None = None
    state: MoveProgress = MoveProgress.PENDING
    reason: str | None = None
    commands: tuple[str, ...] = ()
    """For one of Nova's servers, the shell commands that move it."""


class NodeChange(View, frozen=True):
    """A node's use when the plan was made, and after all its moves. Amounts include devices, and leave out pools."""

    name: str
    zone: str | None
    capacity: dict[str, int]
    before: dict[str, int]
    after: dict[str, int]


class PlanView(View, frozen=True):
    id: str
    goal: Goal
    summary: str
    state: PlanState = PlanState.PROPOSED
    created_at: float | None = None
    """None for a plan that was made from files."""
    user: str = ""
    progress: dict[MoveProgress, int] = {}
    """How many moves are in each state."""
    held_until: float | None = None
    """While the room that it frees is held."""
    fits_before: int | None = None
    fits_after: int | None = None
    emptied: list[str] | None = None
    spread_before: float | None = None
    spread_after: float | None = None
    """For `balance`, the percentage points between the fullest node and the emptiest."""
    moves: list[PlannedMove] | None = None
    """In the order in which they can be made. None in a listing."""
    nova: bool = False
    """Its moves are of Nova's servers, so their commands make them, and Roost does not."""
    room_for: dict[str, int] | None = None
    """For `room`, the amounts of the shape."""
    nodes: list[NodeChange] | None = None
    """The nodes that its moves leave or enter. None in a listing."""
