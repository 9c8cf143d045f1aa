"""Nodes that have fallen silent, and their recovery."""

from enum import StrEnum

from roost.common.wire import Value, View

RECOVERY_USER = "recovery"
"""Who events name as having asked for what recovery does."""


class SilentNode(Value, frozen=True):
    """A node that is not fenced, and has missed a report."""

    id: str
    name: str
    agent: str
    epoch: int
    silent_s: float
    is_down: bool
    """A scheduler that has been listening for long enough has found it down."""
    disabled: bool
    claims: int


class SilentNodes(Value, frozen=True):
    nodes: list[SilentNode]
    """One page, of the nodes that reported most recently."""
    fleet_size: int


class RecoveryState(StrEnum):
    HELD = "held"
    """Nothing is done, for the reason given."""
    POWERING_OFF = "powering-off"
    FENCE_FAILED = "fence-failed"
    EVACUATING = "evacuating"
    STRANDED = "stranded"
    DONE = "done"
    CALLED_OFF = "called-off"


class RecoveryView(View, frozen=True):
    node: str
    node_id: str
    state: RecoveryState
    reason: str
    began_at: float
    changed_at: float


class PowerStatus(View, frozen=True):
    node: str
    fence_agent: str
    on: bool
