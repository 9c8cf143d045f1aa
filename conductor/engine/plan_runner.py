"""Makes the moves of the plan that is being applied (rule 31), and keeps its room held.

A move is stored as under way before it is begun, under a request id of its own. So any conductor can tell how it has
ended, or begin it if the last one did not.
"""

import logging
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import NotFound
from roost.common.logs import event
from roost.common.names import derive_id
from roost.common.planning.limits import MAX_AT_ONCE
from roost.common.planning.plans import MoveProgress, PlannedMove, PlanState
from roost.common.planning.problems import RoomToHold
from roost.conductor.state.instance import Instance
from roost.conductor.state.plans import PlanRecord, PlanStore
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.move_request import request_of
from roost.conductor.workflows.obstacles import migration_of, move_state_of, node_obstacle, plan_obstacle

LOG = logging.getLogger("roost.conductor.plans")

LOOKAHEAD = 5 * MAX_AT_ONCE
"""How far a move may overtake those that wait."""
RENEWAL_S = 600.0
"""While a plan runs, its room is held for this long at a time, so that it comes free if no conductor is left."""
BUSY_PAUSE_S = 1.0

Outcome = tuple[MoveProgress, str]


class PlanRunner:
    """Has no threads. Any number may run at once."""

    def __init__(
        self,
        plans: PlanStore,
        store: InstanceStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        new_id: Callable[[], str],
    ) -> None:
        self._plans, self._store, self._scheduler = plans, store, scheduler
        self._push, self._new_id = push, new_id
        self.is_running = False
        """Whether a plan was being applied at the last look."""

    def look(self, within_s: float = 0) -> float:
        """Returns the seconds until it has more to do, or `within_s` if that is sooner."""
        active = self._plans.active()
        self.is_running = any(each.value.is_running for each in active)
        # Two conductors may each have let a plan be applied at the same moment. Then one waits for the other.
        waiting = [each.id for each in active if each.value.view.state is PlanState.APPLYING][1:]
        for old in (each for each in active if each.id not in waiting):
            was_running = old.value.is_running
            new = self._with_hold(self._advanced(old.value) if was_running else old.value, was_running)
            if new != old.value:
                if self._plans.swap(old, new):
                    _log(old.value, new, self._plans.contents(old.id).moves)
                elif new.view.held_until and not any(each.id == old.id for each in self._plans.active()):
                    self._scheduler.hold_room(Context(), old.id, RoomToHold({}, {}), 0)  # it was cancelled meanwhile
                within_s = 0
        return min(within_s, BUSY_PAUSE_S) if self.is_running else within_s

    def _advanced(self, record: PlanRecord) -> PlanRecord:
        moves = self._plans.contents(record.view.id).moves
        under_way = record.first(MAX_AT_ONCE, MoveProgress.MOVING)
        instances = {each.id: each for each in self._store.get([moves[index].instance_id for index in under_way])}
        outcomes = {n: self._follow(record, n, moves[n], instances.get(moves[n].instance_id)) for n in under_way}
        record = record.with_states({index: outcome for index, outcome in outcomes.items() if outcome})
        moving = sum(outcome is None for outcome in outcomes.values())
        if record.view.state is PlanState.CANCELLING:
            return record if moving else record.with_view(state=PlanState.CANCELLED)
        if not (unfinished := record.first(LOOKAHEAD, MoveProgress.MOVING, MoveProgress.PENDING)):
            return record.with_view(state=PlanState.DONE)
        ready = [index for index in _unblocked(unfinished, moves) if record.state_of(index) is MoveProgress.PENDING]
        return record.with_states(dict.fromkeys(ready[: max(0, record.at_once - moving)], (MoveProgress.MOVING, "")))

    def _follow(self, record: PlanRecord, index: int, planned: PlannedMove, found: Instance | None) -> Outcome | None:
        """How the move has ended, or None while it goes on."""
        request_id = f"req-{derive_id('move', record.view.id, str(index))}"
        if found is None or found.home is None:
            return MoveProgress.SKIPPED, "the instance has gone"
        is_ours = found.request_id == request_id
        if is_ours and found.state.busy:
            return None
        if found.home.node == planned.destination_id:
            return MoveProgress.DONE, ""
        if is_ours:
            return MoveProgress.SKIPPED if found.error_code else MoveProgress.FAILED, found.reason or "it did not move"
        if found.home.node != planned.source_id:
            return MoveProgress.SKIPPED, f"it has moved to {found.home.node_name}"
        if record.view.state is PlanState.CANCELLING:
            return MoveProgress.PENDING, ""
        why = self._begin(Context(request_id, user_id=record.actor or None), planned, found)
        return (MoveProgress.SKIPPED, why) if why else None

    def _begin(self, context: Context, planned: PlannedMove, found: Instance) -> str | None:
        """Returns why the move no longer holds. That is asked first, so that its owner sees no failed migration."""
        try:
            source = self._scheduler.get_node(context, planned.source_id)
        except NotFound as error:
            return error.message
        operation = migration_of(found, source.facts)
        if why := plan_obstacle(found, source.facts) or node_obstacle(found, source, operation):
            return why
        state = move_state_of(found, source.facts, operation, found.placing, (planned.destination_id,))
        begun = move.begin(found, operation, replace(state, planned=True), context.request_id or "", self._new_id())
        [answer] = self._scheduler.try_moves(context, [(request_of(begun),)])
        if isinstance(answer, str):
            return answer
        self._push([new for _, new in self._store.swap([(found, replace(begun, actor=context.user_id or ""))]) if new])
        return None

    def _with_hold(self, record: PlanRecord, was_running: bool) -> PlanRecord:
        """The scheduler is told before the plan is stored, so the room is held before the first move frees any."""
        view, now = record.view, self._store.clock()
        left_s = 0 if view.held_until is None else view.held_until - now
        if view.state is PlanState.APPLYING:
            seconds, is_due = RENEWAL_S, not RENEWAL_S / 2 < left_s <= 2 * RENEWAL_S
        elif was_running:
            seconds, is_due = record.hold_s if view.state is PlanState.DONE else 0, not record.is_running
        else:
            seconds, is_due = 0, left_s <= 0
        if not (is_due and (room := self._plans.contents(view.id).room) and room.nodes):
            return record
        if view.state is PlanState.DONE:
            moves = enumerate(self._plans.contents(view.id).moves)
            unfinished = {each.source_id for index, each in moves if record.state_of(index) is not MoveProgress.DONE}
            room = replace(room, nodes={key: count for key, count in room.nodes.items() if key not in unfinished})
            seconds = seconds if room.nodes else 0
        self._scheduler.hold_room(Context(), view.id, room, seconds)
        return record.with_view(held_until=now + seconds if seconds else None)


def _unblocked(unfinished: Sequence[int], moves: Sequence[PlannedMove]) -> Iterator[int]:
    """A move waits for each earlier one of its instance or group, and for each that leaves or joins its destination."""
    earlier: set[str | None] = set()
    for index in unfinished:
        each = moves[index]
        if earlier.isdisjoint((each.instance_id, each.destination_id, each.group)):
            yield index
        earlier |= {each.instance_id, each.source_id, each.destination_id, each.group} - {None}


def _log(old: PlanRecord, new: PlanRecord, moves: Sequence[PlannedMove]) -> None:
    for index in old.first(MAX_AT_ONCE, MoveProgress.MOVING):
        if (state := new.state_of(index)) in (MoveProgress.SKIPPED, MoveProgress.FAILED):
            fields = {"plan": new.view.id, "instance": moves[index].instance_id, "name": moves[index].instance}
            event(LOG, f"a planned move is {state}", logging.WARNING, **fields, reason=new.reasons.get(index))
    if old.is_running and not new.is_running:
        event(LOG, f"a plan is {new.view.state}", plan=new.view.id, **{str(k): n for k, n in new.view.progress.items()})
