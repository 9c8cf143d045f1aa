"""Stores columns, and computes again only the rows that have changed.

Filling a new column takes a call for each node, so the loop may interrupt the job that asked for it. The rows that are
done stay done, and the job goes on from there when it is run again.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

S = TypeVar("S")

MAX_COLUMNS = 256
"""Keys come from requests, so the least recently used column of the project that has the most is evicted."""
MAX_LOGGED = 4096
_ROWS_BETWEEN_PAUSES = 64


class Interrupted(BaseException):
    """The job is to be run again after others have had a turn. It is no `Exception`, so no plug-in swallows it."""


class Turn:
    """Whose job is running, and whether it must give way."""

    def __init__(self) -> None:
        self.end()

    def end(self) -> None:
        self.project = ""
        self.is_over: Callable[[], bool] = lambda: False
        self.must_commit: Callable[[], bool] = lambda: False
        """Whether a batch is to commit what it has, and go on later."""

    def pause(self) -> None:
        """Raise `Interrupted` if the job must give way. Call it only where the work so far is kept."""
        if self.is_over():
            raise Interrupted


class _Column(Generic[S]):
    __slots__ = ("compute", "logged", "project", "stale", "used_at", "values")

    def __init__(self, compute: Callable[[S], Any], values: NDArray[Any], logged: int, project: str) -> None:
        self.compute = compute
        self.values = values
        self.logged = logged
        """How much of the log of changed rows it has taken in."""
        self.stale: NDArray[np.bool_] | None = None
        """The rows to compute, other than those later in the log."""
        self.project = project
        """The one project that has used it, or empty."""
        self.used_at = 0


class Columns(Generic[S]):
    """The columns that one kind of change makes stale. `states` has what each row is computed from, or None."""

    def __init__(self, states: Sequence[S | None], turn: Turn) -> None:
        self.by_key: dict[Hashable, _Column[S]] = {}
        self._states = states
        self._turn = turn
        self._log: list[int] = []
        self._uses = 0

    def get(self, key: Hashable) -> NDArray[Any] | None:
        if (column := self.by_key.get(key)) is None:
            return None
        column.used_at = self._uses = self._uses + 1
        if column.project and column.project != self._turn.project:
            column.project = ""
        if column.logged < len(self._log) or column.stale is not None:
            self._update(key, column)
        return column.values

    def add(
        self, key: Hashable, compute: Callable[[S], Any], dtype: DTypeLike, nonzero: NDArray[np.bool_] | None
    ) -> NDArray[Any]:
        """`nonzero` marks the only rows that need computing now."""
        if len(self.by_key) >= MAX_COLUMNS:
            self._evict()
        size = len(self._states)
        column = self.by_key[key] = _Column(compute, np.zeros(size, dtype), len(self._log), self._turn.project)
        column.stale = np.ones(size, np.bool_) if nonzero is None else nonzero.copy()
        column.used_at = self._uses = self._uses + 1
        self._update(key, column)
        return column.values

    def touch(self, row: int) -> None:
        if self.by_key:
            self._log.append(row)
            if len(self._log) >= MAX_LOGGED:
                for column in self.by_key.values():
                    self._take_log(column)
                    column.logged = 0
                self._log = []

    def grow(self, extra: int) -> None:
        for column in self.by_key.values():
            spare = np.zeros((extra, *column.values.shape[1:]), column.values.dtype)
            column.values = np.concatenate([column.values, spare])
            if column.stale is not None:
                column.stale = np.concatenate([column.stale, np.zeros(extra, np.bool_)])

    def _take_log(self, column: _Column[S]) -> None:
        if column.logged < len(self._log):
            if column.stale is None:
                column.stale = np.zeros(len(column.values), np.bool_)
            column.stale[self._log[column.logged :]] = True
            column.logged = len(self._log)

    def _update(self, key: Hashable, column: _Column[S]) -> None:
        states, values, compute = self._states, column.values, column.compute
        try:
            if column.stale is None and len(self._log) - column.logged <= _ROWS_BETWEEN_PAUSES:
                for row in set(self._log[column.logged :]):
                    values[row] = 0 if (state := states[row]) is None else compute(state)
                column.logged = len(self._log)
                return
            self._take_log(column)
            assert column.stale is not None
            rows = column.stale.nonzero()[0]
            for start in range(0, len(rows), _ROWS_BETWEEN_PAUSES):
                if start:
                    self._turn.pause()
                some = rows[start : start + _ROWS_BETWEEN_PAUSES]
                for row in some.tolist():
                    values[row] = 0 if (state := states[row]) is None else compute(state)
                column.stale[some] = False
            column.stale = None
        except Exception:
            self.by_key.pop(key, None)  # the next caller may bring a function that works
            raise

    def _evict(self) -> None:
        [(project, _)] = Counter(column.project for column in self.by_key.values()).most_common(1)
        keys = (key for key, column in self.by_key.items() if column.project == project)
        del self.by_key[min(keys, key=lambda key: self.by_key[key].used_at)]
