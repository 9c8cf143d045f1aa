"""Chooses a pattern for each node, so that all that leaves has somewhere to go and the gain is greatest.

The programme has a row for each kind, one for the moves, one for the gain, and one for each set of nodes that are
alike. Its dual prices lead to better patterns, which are added until they gain little. Then it is solved in integers.
"""

import numpy as np

from roost.sched.ledger.hosts import Vector
from roost.sched.planner.programme import Programme
from roost.sched.planner.repacking.model import Counts, FleetModel
from roost.sched.planner.repacking.patterns import PatternFinder, Patterns, Prices

MAX_ROUNDS = 60
STALLED_ROUNDS = 6
MOVE_COST = 1e-3
"""A gain of one is worth this many moves at most."""
NEW_PATTERNS = 0.25
"""The share of the nodes that may get a new pattern in one round."""
SMOOTHING = 0.5
"""The share of earlier prices in those at which patterns are sought. Prices alone would swing from round to round."""
FREE_COLUMNS = 600
GAP = 0.02


class _Columns:
    def __init__(self, kinds: int) -> None:
        self.owners = np.zeros(0, np.int64)
        self.patterns = Patterns(np.zeros((0, kinds), np.int64), np.zeros((0, kinds), np.int64), np.zeros(0))

    def add(self, owners: Counts, patterns: Patterns) -> None:
        self.owners = np.concatenate([self.owners, owners])
        leaving, taking, gain = self.patterns
        self.patterns = Patterns(
            np.concatenate([leaving, patterns.leaving]),
            np.concatenate([taking, patterns.taking]),
            np.concatenate([gain, patterns.gain]),
        )


def choose_patterns(model: FleetModel, max_moves: int, max_gain: float, *, empties: bool) -> Patterns:
    """One pattern for each node of the model."""
    table, kinds = model.table, len(model.demands) - 1
    _, first, alike, sizes = np.unique(
        np.column_stack(table), axis=0, return_index=True, return_inverse=True, return_counts=True
    )
    finder = PatternFinder(table.pick(first), model.demands, empties=empties)
    limits = np.concatenate([np.zeros(kinds), [max_moves, max_gain], sizes])
    columns, values, duals = _generate(finder, limits, kinds)
    counts = _whole(columns, values, duals, limits, kinds)

    chosen = Patterns(np.zeros_like(table.counts), np.zeros_like(table.counts), np.zeros(len(table.free)))
    nodes, taken = np.argsort(alike.ravel(), kind="stable"), np.concatenate([[0], sizes.cumsum()])
    for column in counts.nonzero()[0].tolist():
        owner = columns.owners[column]
        for ours, theirs in zip(chosen, columns.patterns, strict=True):
            ours[nodes[taken[owner] : taken[owner] + counts[column]]] = theirs[column]
        taken[owner] += counts[column]
    return chosen


def _prices(duals: Vector, kinds: int) -> Prices:
    return Prices(duals[:kinds], duals[kinds] + MOVE_COST, 1 - duals[kinds + 1])


def _add(programme: Programme, owners: Counts, patterns: Patterns, most: Vector) -> None:
    kinds, moves = patterns.leaving.shape[1], patterns.leaving.sum(axis=1)
    rows = np.column_stack([np.tile(np.arange(kinds + 2), (len(owners), 1)), kinds + 2 + owners])
    weights = np.column_stack([patterns.leaving - patterns.taking, moves, patterns.gain, np.ones(len(owners))])
    programme.add(patterns.gain - MOVE_COST * moves, most, rows, weights)


def _generate(finder: PatternFinder, limits: Vector, kinds: int) -> tuple[_Columns, Vector, Vector]:
    programme, columns = Programme(limits), _Columns(kinds)
    values, duals, steady = np.zeros(0), np.zeros(len(limits)), np.zeros(kinds + 2)
    most, history = max(200, int(NEW_PATTERNS * len(limits))), [0.0]
    for _ in range(MAX_ROUNDS):
        steady = SMOOTHING * steady + (1 - SMOOTHING) * duals[: kinds + 2]
        for guess in (steady, duals):
            found = finder.best(_prices(guess, kinds))
            profit = found.worth(_prices(duals, kinds)) - duals[kinds + 2 :]
            if (owners := np.argsort(-profit, kind="stable")[: min(most, np.count_nonzero(profit > 1e-6))]).size:
                break
        else:
            break
        columns.add(owners, found.pick(owners))
        _add(programme, owners, found.pick(owners), np.full(len(owners), np.inf))
        values, duals = programme.relaxed()
        history.append(values @ (columns.patterns.gain - MOVE_COST * columns.patterns.leaving.sum(axis=1)))
        earlier = history[max(0, len(history) - 1 - STALLED_ROUNDS)]
        if earlier > 0 and history[-1] - earlier < max(5 * MOVE_COST, 5e-5 * earlier):
            break
    return columns, values, duals


def _whole(columns: _Columns, values: Vector, duals: Vector, limits: Vector, kinds: int) -> Counts:
    """Round the relaxation. Most whole values stay; an integer programme has the rest and the next best columns."""
    if not len(values) or values @ columns.patterns.gain < 0.5:
        return np.zeros(len(values), np.int64)
    loss = duals[kinds + 2 + columns.owners] - columns.patterns.worth(_prices(duals, kinds))
    counts = np.floor(values + 1e-6).astype(np.int64)
    unused = (values < 1e-6).nonzero()[0]
    close = unused[np.argsort(loss[unused], kind="stable")[:FREE_COLUMNS]]
    is_open = np.isin(columns.owners, columns.owners[np.concatenate([close, (values - counts > 1e-6).nonzero()[0]])])
    counts[is_open] = 0
    places = (is_open & ((values >= 1e-6) | np.isin(np.arange(len(values)), close))).nonzero()[0]

    patterns, left = columns.patterns, limits.copy()
    left[:kinds] -= counts @ (patterns.leaving - patterns.taking)
    left[kinds : kinds + 2] -= counts @ patterns.leaving.sum(axis=1), counts @ patterns.gain
    programme = Programme(left)
    _add(programme, columns.owners[places], patterns.pick(places), limits[kinds + 2 + columns.owners[places]])
    counts[places] = programme.whole(gap=GAP)[0]
    return counts
