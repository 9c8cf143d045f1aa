"""What conductors store of recoveries. It is one document, so that the rate limit holds among them all."""

from msgspec.structs import replace

from roost.common.planning.recovery import RecoveryState, RecoveryView
from roost.common.wire import Value

MAX_CLOSED = 200
HOUR_S = 3600.0
CLOSED = (RecoveryState.DONE, RecoveryState.CALLED_OFF)
FENCED = (RecoveryState.EVACUATING, RecoveryState.STRANDED)


class RecoveryCase(Value, frozen=True):
    view: RecoveryView
    due_at: float = 0
    """When any conductor may take its next step."""
    worker: str = ""
    """The id of the step that a conductor is taking."""
    tries: int = 0
    """Of its present step."""
    ordered_by: str | None = None
    """The operator who has overruled the brake."""
    silent_at: float = 0
    """When the node was last heard, if it was to be powered off."""
    is_counted: bool = False
    """Its device has been told to cut the power, which counts towards the rate limit whatever came of it."""

    @property
    def is_fencing(self) -> bool:
        state = self.view.state
        return state is RecoveryState.POWERING_OFF or (state is RecoveryState.FENCE_FAILED and bool(self.worker))

    def is_due(self, now: float) -> bool:
        """A time that is far ahead came from a wrong clock."""
        return not now < self.due_at < now + HOUR_S

    def in_state(self, state: RecoveryState, reason: str, now: float) -> "RecoveryCase":
        if (state, reason) == (self.view.state, self.view.reason):
            return self
        return replace(self, view=replace(self.view, state=state, reason=reason, changed_at=now))


class RecoveryCases(Value, frozen=True):
    by_node: dict[str, RecoveryCase] = {}
    powered_off_at: tuple[float, ...] = ()
    """Within the last hour."""
    braked: int = 0
    """For how many nodes the brake held at the last look."""
    eased_at: float | None = None
    """When that number last fell. The nodes that are still silent may then only be slower to come back."""

    def open_case(self, node: str) -> RecoveryCase | None:
        case = self.by_node.get(node)
        return None if case is None or case.view.state in CLOSED else case

    def powered_off(self, now: float) -> int:
        """How many nodes count towards the rate limit."""
        under_way = sum(case.is_fencing and not case.is_counted for case in self.by_node.values())
        return under_way + sum(abs(now - at) < HOUR_S for at in self.powered_off_at)

    def with_cases(self, *cases: RecoveryCase) -> "RecoveryCases":
        by_node = self.by_node | {case.view.node_id: case for case in cases}
        closed = sorted((c.view for c in by_node.values() if c.view.state in CLOSED), key=lambda v: -v.changed_at)
        for view in closed[MAX_CLOSED:]:
            del by_node[view.node_id]
        return replace(self, by_node=by_node)

    def with_power_off(self, now: float) -> "RecoveryCases":
        return replace(self, powered_off_at=(*(at for at in self.powered_off_at if abs(now - at) < HOUR_S), now))
