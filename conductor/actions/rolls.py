"""Keeps the progress of rolling maintenance, so that any run can take it up, and only one at a time."""

from collections.abc import Callable

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.db.engine import Database
from roost.common.errors import Conflict
from roost.common.planning.rolls import LEASE_S, Roll, RollProgress
from roost.conductor.state.documents import Documents


class Rolls:
    def __init__(self, database: Database, scheduler: SchedulerClient, clock: Callable[[], float]) -> None:
        self._rolls, self._scheduler, self._clock = Documents(database, "roll", Roll), scheduler, clock

    def take_roll(self, context: Context, aggregate: str, runner: str) -> Roll:
        found, now = self._scheduler.get_aggregate(context, aggregate), self._clock()
        if (old := self._rolls.get(found.id)) is None:
            roll = Roll(found.id, now, RollProgress(), runner, now)
            is_taken = self._rolls.add({found.id: roll})
        else:
            roll = replace(old.value, runner=runner, heard_at=now)
            is_free = old.value.runner in (None, runner) or abs(now - old.value.heard_at) > LEASE_S
            is_taken = is_free and self._rolls.swap(old, roll)
        if not is_taken:
            raise Conflict(f"another `roost node roll` is at work on {found.name}")
        return roll

    def save_roll(
        self, context: Context, aggregate: str, runner: str, progress: RollProgress, release: bool = False
    ) -> None:
        old = self._rolls.get(aggregate) or self._rolls.get(self._scheduler.get_aggregate(context, aggregate).id)
        if old and old.value.runner == runner:
            new = Roll(old.id, old.value.started_at, progress, None if release else runner, self._clock())
            if self._rolls.swap(old, None if release and progress == RollProgress() else new):
                return
        raise Conflict("another `roost node roll` has taken this one's place")
