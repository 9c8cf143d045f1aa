"""Maps a guest's NUMA cells to a node's NUMA cells, and picks its pinned CPUs and page sizes.

The mapping is a bipartite matching, so it takes polynomial time and finds a solution if there is one. Only device
affinity depends on which set of node cells is used, so the other sets are offered too, up to a bound.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from roost.common.claims import CellClaim, Claim
from roost.common.shape import GuestCell, Layout, Threads
from roost.sched.fitting.numa_free import CellNeed, Core, FreeCell, cell_needs_of

MAX_CELL_SETS = 256
"""How many sets of one node's cells are tried: every set, on a node of up to 10 cells."""


class NumaPlacement(NamedTuple):
    cells: tuple[CellClaim, ...]
    emulator_cpus: tuple[int, ...]


def cell_combinations(layout: Layout, free_cells: Sequence[FreeCell]) -> Iterator[list[FreeCell]]:
    """Yield a node cell for each guest cell, once for each set of node cells. Earlier `free_cells` are preferred."""
    needs = cell_needs_of(layout)
    suited = {
        need: [index for index, free_cell in enumerate(free_cells) if need.fits(free_cell)] for need in set(needs)
    }
    options = [suited[need] for need in needs]
    useful = sorted({index for indexes in suited.values() for index in indexes})
    if (best := _match(options, useful)) is None:
        return
    yield [free_cells[index] for index in best]
    for among in itertools.islice(itertools.combinations(useful, len(needs)), MAX_CELL_SETS):
        if set(among) != set(best) and (found := _match(options, among)):
            yield [free_cells[index] for index in found]


def place_in_cells(layout: Layout, free_cells: Sequence[FreeCell], held: Collection[Claim]) -> NumaPlacement:
    """The cell claims for one result of `cell_combinations`. CPUs of the instance's `held` claims are taken first."""
    own = {cpu for claim in held for cpu in claim.exclusive_cpus}
    cells = tuple(
        _claim(cell, need, free_cell, layout.threads, own)
        for cell, need, free_cell in zip(layout.cells, cell_needs_of(layout), free_cells, strict=True)
    )
    if not layout.isolates_emulator:
        return NumaPlacement(cells, ())
    taken = {*cells[0].pins.values(), *cells[0].idle_cpus}
    left = [
        [cpu for cpu in core if cpu not in taken] for core in free_cells[0].partial_cores + free_cells[0].whole_cores
    ]
    return NumaPlacement(cells, (min(filter(None, left), key=lambda core: (core[0] not in own, len(core)))[0],))


def why_no_cells_fit(layout: Layout, free_cells: Sequence[FreeCell]) -> str:
    needs = cell_needs_of(layout)
    if not free_cells:
        return "has no NUMA cells"
    if len(free_cells) < len(needs):
        return f"has only {len(free_cells)} of the {len(needs)} NUMA cells that are needed"
    for need, count in Counter(needs).items():
        if (found := sum(map(need.fits, free_cells))) < count:
            short = [(m, a) for m, a in need.amounts if sum(m.of(free_cell) >= a for free_cell in free_cells) < count]
            wanted = " and ".join(measure.describe(amount) for measure, amount in short or need.amounts)
            cells = f"only {found} of {count} NUMA cells" if found else "no NUMA cell"
            return f"has {cells} with room for {wanted}"
    return "has too few NUMA cells with room to give each of the guest's cells its own"


def _match(options: Sequence[Sequence[int]], among: Collection[int]) -> list[int] | None:
    """Give each guest cell a different node cell from its `options`, by augmenting paths; None if impossible."""
    holder: dict[int, int] = {}

    def place(guest: int, seen: set[int]) -> bool:
        for node_cell in sorted(options[guest], key=holder.__contains__):
            if node_cell in among and node_cell not in seen:
                seen.add(node_cell)
                if node_cell not in holder or place(holder[node_cell], seen):
                    holder[node_cell] = guest
                    return True
        return False

    if not all(place(guest, set()) for guest in range(len(options))):
        return None
    return sorted(holder, key=holder.__getitem__)


def _claim(cell: GuestCell, need: CellNeed, free_cell: FreeCell, threads: Threads, own: set[int]) -> CellClaim:
    size_kb = max(size for size, free in need.memory.by_size(free_cell).items() if free >= cell.memory_mb)
    if threads is Threads.ISOLATE:
        cores = sorted(free_cell.whole_cores, key=lambda core: (len(core), own.isdisjoint(core)))[: len(cell.pinned)]
        cpus, idle = [core[0] for core in cores], tuple(cpu for core in cores for cpu in core[1:])
    else:
        cpus, idle = _pick(free_cell, len(cell.pinned), threads, own), ()
    return CellClaim(
        free_cell.cell.id, cell.memory_mb, cell.vcpus, dict(zip(cell.pinned, cpus, strict=True)), idle, size_kb
    )


def _pick(free_cell: FreeCell, count: int, threads: Threads, own: set[int]) -> list[int]:
    """Pick CPUs to pin: cores that the guest fills, then the smallest that takes the rest, to split few whole cores."""
    least = 2 if threads is Threads.REQUIRE else 1
    cores = [core for core in free_cell.whole_cores + free_cell.partial_cores if len(core) >= least]
    cores.sort(key=lambda core: (own.isdisjoint(core), -len(core)))
    cpus: list[int] = []
    passed: list[Core] = []
    for core in cores:
        if len(cpus) == count:
            return cpus
        if len(core) <= count - len(cpus) or not own.isdisjoint(core):
            cpus += sorted(core, key=lambda cpu: cpu not in own)[: count - len(cpus)]
        else:
            passed.append(core)
    return cpus + list(min(passed, key=len, default=())[: count - len(cpus)])
