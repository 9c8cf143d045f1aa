"""A linear or integer programme that is built a column at a time, and solved by HiGHS."""

from collections.abc import Sequence

import highspy
import numpy as np
from numpy.typing import NDArray

from roost.sched.ledger.hosts import Vector

MAX_BRANCHES = 200
"""A search is bounded by branches, so that the same fleet gets the same plan on any machine."""
MAX_SOLVE_S = 60.0


class Programme:
    """A maximisation. Each row has an upper limit, and each column ranges from 0 to its own upper bound."""

    def __init__(self, limits: Sequence[float] | Vector) -> None:
        self._highs = highs = highspy.Highs()  # type: ignore[no-untyped-call]
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("threads", 1)
        highs.setOptionValue("time_limit", MAX_SOLVE_S)
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
        count, none = len(limits), np.zeros(0, np.int32)
        upper = np.array(limits, np.float64)
        highs.addRows(count, np.full(count, -np.inf), upper, 0, np.zeros(count, np.int32), none, np.zeros(0))

    def add(self, gains: Vector, most: Vector, rows: NDArray[np.integer], weights: Vector) -> None:
        """Add columns. `rows` and `weights` have a line for each, and entries with a weight of 0 are left out."""
        used = weights != 0
        starts = np.concatenate([[0], used.sum(axis=1).cumsum()[:-1]]).astype(np.int32)
        indexes, values = rows[used].astype(np.int32), weights[used].astype(np.float64)
        self._highs.addCols(len(gains), gains, np.zeros(len(gains)), most, len(values), starts, indexes, values)

    def limit(self, rows: NDArray[np.integer], limits: Vector) -> None:
        for row, limit in zip(rows.tolist(), limits.tolist(), strict=True):
            self._highs.changeRowBounds(row, -np.inf, limit)

    def relaxed(self) -> tuple[Vector, Vector]:
        """Solve the linear relaxation. Returns the values of the columns, and the dual price of each row."""
        self._highs.run()
        solution = self._highs.getSolution()
        return np.array(solution.col_value), np.abs(solution.row_dual)

    def whole(self, gap: float) -> tuple[NDArray[np.int64], float]:
        """The best integer solution found, within `gap` of the optimum if the search ends; and the dual bound."""
        highs, count = self._highs, self._highs.getNumCol()
        highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), np.ones(count, np.uint8))
        highs.setOptionValue("mip_abs_gap", gap)
        highs.setOptionValue("mip_rel_gap", 0.0)
        highs.setOptionValue("mip_max_nodes", MAX_BRANCHES)
        highs.run()
        solution = highs.getSolution()
        values = np.rint(solution.col_value) if solution.value_valid else np.zeros(count)
        return values.astype(np.int64), float(highs.getInfo().mip_dual_bound)
