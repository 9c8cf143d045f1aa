"""How far an aggregate has got through rolling maintenance."""

from enum import StrEnum

from roost.common.wire import Counter, Uuid, Value, View

LEASE_S = 15.0
"""A roll whose runner has not been heard of for this long may be taken over."""


class RollStep(StrEnum):
    DRAINING = "draining"
    RUNNING = "running"
    """The command has been started, and has not succeeded."""
    RETURNING = "returning"


class WaveNode(Value, frozen=True):
    step: RollStep
    epoch: Counter = 0
    """The node's epoch before the command ran."""


class RollProgress(View, frozen=True):
    done: list[Uuid] = []
    wave: dict[Uuid, WaveNode] = {}
    """By id, the nodes that the roll has taken out of service."""


class Roll(View, frozen=True):
    aggregate: str
    started_at: float
    progress: RollProgress
    runner: str | None
    """The id of the run that has it, if any."""
    heard_at: float
