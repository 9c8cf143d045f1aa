"""Enough NUMA cells with room for the guest's. Fitting then picks the cells, the CPUs and the pages."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from roost.common.names import MEMORY_MB
from roost.common.shape import Layout, Pages
from roost.sched.filters.base import Filter, Rule, unlimited
from roost.sched.fitting.numa import why_no_cells_fit
from roost.sched.fitting.numa_free import (
    CellNeed,
    Measure,
    cell_needs_of,
    empty_cells_of,
    free_cells_of,
    ordinary_room_mb,
)
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Vector
from roost.sched.request import Ask

Grid = NDArray[np.int32]
"""A row for each place in a node's list of cells, and a column for each node."""

_NO_CELL = -1


class NUMATopologyFilter(Filter):
    always_at = 70

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        layout = ask.shape.numa
        if layout:
            yield _cells(hosts, ask, layout)
        if hosts.memo("any huge pages", lambda: bool(hosts.where("has huge pages", _has_huge_pages).any())):
            amount = ask.shape.totals.get(MEMORY_MB)
            if amount and (layout is None or layout.pages in (None, Pages.SMALL)):
                yield _ordinary_memory(hosts, ask, amount)


def cell_grid(hosts: Hosts, key: Hashable, compute: Callable[[HostState], Sequence[int]], follows: Follows) -> Grid:
    """`compute` gives a number for each cell of a node."""
    counts = hosts.column("cell count", lambda host: len(host.facts.cells), np.int32)
    width = hosts.memo("most cells", lambda: int(counts.max(initial=1)))

    def padded(host: HostState) -> list[int]:
        # A column that was made for fewer cells is never read again, so `width` always suffices.
        return [*compute(host), *[_NO_CELL] * width][:width]

    return hosts.column((key, width), padded, np.dtype((np.int32, (width,))), follows).T


def cells_that_fit(hosts: Hosts, demand: CellNeed, *, empty: bool = False) -> Mask:
    """A grid of the cells that have room for one of the guest's: now, or if every node were `empty`."""
    first, *others = (
        np.greater_equal(_measured(hosts, measure, empty), amount, order="C") for measure, amount in demand.amounts
    )
    for other in others:
        first &= other
    return first


def _measured(hosts: Hosts, measure: Measure, empty: bool) -> Grid:
    rooms, follows = (empty_cells_of, Follows.FACTS) if empty else (free_cells_of, Follows.CLAIMS)
    return cell_grid(hosts, measure, lambda host: [measure.of(room) for room in rooms(host)], follows)


def _cells_missing(hosts: Hosts, layout: Layout, *, empty: bool = False) -> NDArray[np.int16]:
    """How many of the guest's cells surely find no room. It is exact where they are of one or two sorts."""
    counts = Counter(cell_needs_of(layout))
    grids = [(cells_that_fit(hosts, demand, empty=empty), count) for demand, count in counts.items()]
    if len(grids) > 1:
        grids.append((np.logical_or.reduce([grid for grid, _ in grids]), len(layout.cells)))
    missing = np.zeros(hosts.size, np.int16)
    for grid, count in grids:
        np.maximum(missing, count - grid.sum(axis=0, dtype=np.int16), out=missing)
    return missing


def _cells(hosts: Hosts, ask: Ask, layout: Layout) -> Rule:
    missing = _cells_missing(hosts, layout)

    def shortfall() -> Vector:
        return missing / len(layout.cells)

    return Rule(
        "NUMATopologyFilter",
        or_held(hosts, ask, missing == 0),
        lambda host: why_no_cells_fit(layout, free_cells_of(host)),
        lambda: _cells_missing(hosts, layout, empty=True) == 0,
        shortfall,
        unlimited,
    )


def or_held(hosts: Hosts, ask: Ask, passes: Mask) -> Mask:
    """Where the instance already is, it may keep what it has even past a limit. Only fitting can judge that."""
    return passes | hosts.mask_of([claim.node for claim in ask.held]) if ask.held else passes


def _has_huge_pages(host: HostState) -> bool:
    return any(count for cell in host.facts.cells for count in cell.huge_pages.values())


def _ordinary_memory(hosts: Hosts, ask: Ask, amount: int) -> Rule:
    room = hosts.column("ordinary memory", ordinary_room_mb, follows=Follows.CLAIMS)
    passes = room >= amount
    for claim in ask.held:
        kept = claim.resources.get(MEMORY_MB, 0) >= amount and not any(cell.page_size_kb for cell in claim.cells)
        if kept and (host := hosts.by_id.get(claim.node)):
            passes[host.row] = True
    return Rule(
        "ordinary memory",
        passes,
        lambda host: f"is short of {amount - room[host.row]:.0f} MEMORY_MB outside its huge pages",
        lambda: hosts.column("ordinary memory", partial(ordinary_room_mb, empty=True)) >= amount,
        lambda: np.clip(1 - room / amount, 0, 1),
        lambda: np.floor(room / amount),
        shortage=lambda host: {MEMORY_MB: round(amount - room[host.row])},
    )
