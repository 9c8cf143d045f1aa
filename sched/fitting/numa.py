"""Puts a guest's NUMA cells in a node's, and picks its CPUs and pages.

Which cell goes where is a bipartite matching, so it takes polynomial time and misses nothing. Only devices
care which set of cells is used, and for their sake the other sets are offered too, up to a bound.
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


def cell_combinations(layout: Layout, rooms: Sequence[FreeCell]) -> Iterator[list[FreeCell]]:
    """A room for each of the guest's cells, on one set of rooms after another. Earlier `rooms` are preferred."""
    demands = cell_needs_of(layout)
    suited = {demand: [index for index, room in enumerate(rooms) if demand.fits(room)] for demand in set(demands)}
    options = [suited[demand] for demand in demands]
    useful = sorted({index for indexes in suited.values() for index in indexes})
    if (best := _match(options, useful)) is None:
        return
    yield [rooms[index] for index in best]
    for among in itertools.islice(itertools.combinations(useful, len(demands)), MAX_CELL_SETS):
        if set(among) != set(best) and (found := _match(options, among)):
            yield [rooms[index] for index in found]


def place_in_cells(layout: Layout, rooms: Sequence[FreeCell], held: Collection[Claim]) -> NumaPlacement:
    """The claims for one of `cell_combinations`. CPUs that the instance has `held` on the node are taken first."""
    own = {cpu for claim in held for cpu in claim.exclusive_cpus}
    cells = tuple(
        _claim(cell, demand, room, layout.threads, own)
        for cell, demand, room in zip(layout.cells, cell_needs_of(layout), rooms, strict=True)
    )
    if not layout.isolates_emulator:
        return NumaPlacement(cells, ())
    taken = {*cells[0].pins.values(), *cells[0].idle_cpus}
    left = [[cpu for cpu in core if cpu not in taken] for core in rooms[0].broken_cores + rooms[0].whole_cores]
    return NumaPlacement(cells, (min(filter(None, left), key=lambda core: (core[0] not in own, len(core)))[0],))


def why_no_cells_fit(layout: Layout, rooms: Sequence[FreeCell]) -> str:
    demands = cell_needs_of(layout)
    if not rooms:
        return "has no NUMA cells"
    if len(rooms) < len(demands):
        return f"has only {len(rooms)} of the {len(demands)} NUMA cells that are needed"
    for demand, count in Counter(demands).items():
        if (found := sum(map(demand.fits, rooms))) < count:
            short = [(m, a) for m, a in demand.amounts if sum(m.of(room) >= a for room in rooms) < count]
            wanted = " and ".join(measure.describe(amount) for measure, amount in short or demand.amounts)
            cells = f"only {found} of {count} NUMA cells" if found else "no NUMA cell"
            return f"has {cells} with room for {wanted}"
    return "has too few NUMA cells with room to give each of the guest's cells its own"


def _match(options: Sequence[Sequence[int]], among: Collection[int]) -> list[int] | None:
    """A different one of its options for each guest cell, found by augmenting paths."""
    holder: dict[int, int] = {}

    def place(guest: int, seen: set[int]) -> bool:
        for room in sorted(options[guest], key=holder.__contains__):
            if room in among and room not in seen:
                seen.add(room)
                if room not in holder or place(holder[room], seen):
                    holder[room] = guest
                    return True
        return False

    if not all(place(guest, set()) for guest in range(len(options))):
        return None
    return sorted(holder, key=holder.__getitem__)


def _claim(cell: GuestCell, demand: CellNeed, room: FreeCell, threads: Threads, own: set[int]) -> CellClaim:
    size_kb = max(size for size, free in demand.memory.by_size(room).items() if free >= cell.memory_mb)
    if threads is Threads.ISOLATE:
        cores = sorted(room.whole_cores, key=lambda core: (len(core), own.isdisjoint(core)))[: len(cell.pinned)]
        cpus, idle = [core[0] for core in cores], tuple(cpu for core in cores for cpu in core[1:])
    else:
        cpus, idle = _pick(room, len(cell.pinned), threads, own), ()
    return CellClaim(room.cell.id, cell.memory_mb, cell.vcpus, dict(zip(cell.pinned, cpus, strict=True)), idle, size_kb)


def _pick(room: FreeCell, count: int, threads: Threads, own: set[int]) -> list[int]:
    """Cores that the guest fills, then the smallest that takes the rest, so that few whole cores are broken."""
    least = 2 if threads is Threads.REQUIRE else 1
    cores = [core for core in room.whole_cores + room.broken_cores if len(core) >= least]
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
