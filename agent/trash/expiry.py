"""Empties the entries of the trash whose time is up. It has no thread and no clock of its own."""

import logging
from collections.abc import Callable

from roost.agent.drivers.base import Driver
from roost.common.errors import RoostError
from roost.common.logs import event
from roost.common.trash import TrashEntry

LOG = logging.getLogger(__name__)

GRACE_S = 3600.0
"""An entry that is overdue when the agent first sees it stays this long, in case the clock was wrong at boot."""


class TrashExpiry:
    """An entry goes only when both the wall clock and the steady `clock` say so, since the first can jump."""

    def __init__(self, driver: Driver, wall_clock: Callable[[], float], clock: Callable[[], float]) -> None:
        self._driver = driver
        self._wall_clock = wall_clock
        self._clock = clock
        self._offset = wall_clock() - clock()
        self._due: dict[str, tuple[float, TrashEntry]] = {}
        """Each entry, with the time on `clock` at which it may go."""

    def look(self) -> bool:
        """Read the trash. Returns whether an entry has come or gone since the last look."""
        before, entries = self._due, self._driver.trash_entries()
        self._due = {entry.id: before.get(entry.id) or (self._due_of(entry), entry) for entry in entries}
        return self._due.keys() != before.keys()

    def empty_overdue(self) -> bool:
        """Returns whether any entry was emptied."""
        now, wall, emptied = self._clock(), self._wall_clock(), False
        for entry in [entry for due, entry in self._due.values() if due <= now and entry.expires_at <= wall]:
            fields = {"entry": entry.id, "instance": entry.instance, "name": entry.name}
            try:
                if self._driver.empty_trash(entry.id):
                    event(LOG, "emptied from the trash", **fields, reason="its time was up")
                    emptied = True
            except RoostError as error:
                event(LOG, "cannot empty from the trash", logging.ERROR, **fields, cause=error.message)
                self._due[entry.id] = now + GRACE_S, entry
        return emptied

    def _due_of(self, entry: TrashEntry) -> float:
        now = self._clock()
        left_s = entry.expires_at - min(self._wall_clock(), now + self._offset)
        return now + min(max(left_s, GRACE_S), entry.expires_at - entry.discarded_at)
