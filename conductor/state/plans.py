"""Stored plans. What never changes is kept apart from the progress, in pages that any database takes."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.db.engine import Database
from roost.common.errors import Conflict, NotFound, quoted
from roost.common.planning.limits import AT_ONCE, HOLD_S
from roost.common.planning.plans import MoveProgress, NodeChange, PlannedMove, PlanState, PlanView
from roost.common.planning.problems import RoomToHold
from roost.common.wire import Value
from roost.conductor.state.documents import Documents, Stored

MAX_PLANS = 100
MAX_REASONS = 1000
"""Of moves that were skipped or failed. The events of the instances have the rest."""
_LETTERS = {state: state[0] for state in MoveProgress}
_STATES = {letter: state for state, letter in _LETTERS.items()}


class PlanContents(Value, frozen=True):
    moves: list[PlannedMove] = []
    room: RoomToHold | None = None
    nodes: list[NodeChange] = []


class PlanRecord(Value, frozen=True):
    view: PlanView
    """Without its moves and nodes."""
    letters: str
    """For each move, the first letter of its state."""
    reasons: dict[int, str] = {}
    at_once: int = AT_ONCE
    hold_s: float = HOLD_S
    actor: str = ""
    """Who applied it."""

    @property
    def is_running(self) -> bool:
        return self.view.state in (PlanState.APPLYING, PlanState.CANCELLING)

    @property
    def is_active(self) -> bool:
        return self.is_running or self.view.held_until is not None

    def state_of(self, index: int) -> MoveProgress:
        return _STATES[self.letters[index]]

    def first(self, limit: int, *states: MoveProgress) -> list[int]:
        """The indexes of the first moves in these states."""
        wanted = {_LETTERS[state] for state in states}
        return [index for index, letter in enumerate(self.letters) if letter in wanted][:limit]

    def with_states(self, states: Mapping[int, tuple[MoveProgress, str]]) -> "PlanRecord":
        letters, reasons = list(self.letters), dict(self.reasons)
        for index, (state, reason) in states.items():
            letters[index] = _LETTERS[state]
            if reason and len(reasons) < MAX_REASONS:
                reasons[index] = reason[:1000]
        progress = {_STATES[letter]: count for letter, count in Counter(letters).items()}
        return replace(self, view=replace(self.view, progress=progress), letters="".join(letters), reasons=reasons)

    def with_view(self, **changes: object) -> "PlanRecord":
        return replace(self, view=replace(self.view, **changes))


class PlanStore:
    def __init__(self, database: Database) -> None:
        self._records = Documents(database, "plan", PlanRecord)
        self._pages = Documents(database, "plan contents", PlanContents)
        self._last: tuple[str, PlanContents] | None = None

    def add(self, plan: PlanView, room: RoomToHold | None) -> None:
        """The oldest plans that are at rest make way."""
        moves = plan.moves or []
        pages = [PlanContents(room=room), *(PlanContents(list(some)) for some in chunks(moves))]
        pages += [PlanContents(nodes=list(some)) for some in chunks(plan.nodes or [])]
        self._pages.add({f"{plan.id}/{number:04}": page for number, page in enumerate(pages)})
        letters = _LETTERS[MoveProgress.PENDING] * len(moves)
        self._records.add({plan.id: PlanRecord(replace(plan, moves=None, nodes=None), letters)})
        for old in self.all()[MAX_PLANS:]:
            if not old.value.is_active and self._records.swap(old, None):
                self._pages.delete_starting_with(old.id)

    def all(self) -> list[Stored[PlanRecord]]:
        """Newest first."""
        return sorted(self._records.starting_with(""), key=lambda each: -(each.value.view.created_at or 0))

    def active(self) -> list[Stored[PlanRecord]]:
        return self._records.active()

    def find(self, start: str) -> Stored[PlanRecord]:
        found = self._records.starting_with(start.lower())
        if len(found) > 1:
            raise Conflict(f"the ids of {len(found)} plans begin with {quoted(start)}")
        if not found:
            raise NotFound(f"there is no plan {quoted(start)}; `roost plan list` shows them")
        return found[0]

    def swap(self, old: Stored[PlanRecord], new: PlanRecord) -> bool:
        return self._records.swap(old, new, active=new.is_active)

    def contents(self, key: str) -> PlanContents:
        if (last := self._last) is None or last[0] != key:
            if not (pages := [each.value for each in self._pages.starting_with(key)]):
                raise NotFound(f"the plan {key} has just made way for a newer one")
            moves, nodes = [m for page in pages for m in page.moves], [n for page in pages for n in page.nodes]
            self._last = last = key, PlanContents(moves, pages[0].room, nodes)
        return last[1]

    def with_moves(self, record: PlanRecord) -> PlanView:
        contents = self.contents(record.view.id)
        numbered = enumerate(contents.moves)
        moves = [replace(move, state=record.state_of(n), reason=record.reasons.get(n)) for n, move in numbered]
        return replace(record.view, moves=moves, nodes=contents.nodes)
