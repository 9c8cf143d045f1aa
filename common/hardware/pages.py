"""Which memory cannot be given out, because claims hold more of some pages than their cell now lists.

A running guest keeps its pages, so the missing amount is still in use, under whatever name the node now has for it.
Nothing says which name that is, so the amount is taken off each kind of memory that it may have become.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.claims import Claim
from roost.common.hardware.numa import ORDINARY, SHARED_CPUS, cell_usage, memory_mb
from roost.common.hardware.offer import Cause, Hardware, HardwareKind
from roost.common.names import MEMORY_MB
from roost.common.resources import Cell


class MissingMemory(NamedTuple):
    cell: int
    page_size_kb: int
    amount_mb: int
    cell_exists: bool

    def may_be(self, cell: int, page_size_kb: int) -> bool:
        if not self.cell_exists:
            return True
        if cell == self.cell:
            return page_size_kb != self.page_size_kb
        return ORDINARY not in (page_size_kb, self.page_size_kb)


def missing_memory(hardware: Hardware, claims: Collection[Claim]) -> Iterator[tuple[MissingMemory, list[Cause]]]:
    placed = [claim for claim in claims if claim.cells]
    if not placed:
        return
    cells = {cell.id: cell for cell in hardware.facts.cells}
    ratio = max(1.0, hardware.ratio(MEMORY_MB))
    pinned = cell_usage(claim for claim in placed if claim.pinned_cpus) if ratio > 1 else {}
    for (key, size), used in cell_usage(placed).items():
        if size == SHARED_CPUS:
            continue
        cell = cells.get(key)
        listed = memory_mb(cell, size) if cell else 0
        needed = max(int(used / ratio), pinned.get((key, size), 0)) if size == ORDINARY else used
        # A cell that is short of ordinary memory and has no huge pages is only past capacity.
        if needed <= listed or (cell and size == ORDINARY and not any(cell.huge_pages.values())):
            continue
        kind = "of ordinary memory" if size == ORDINARY else f"in pages of {size} KiB"
        text = f"guests hold {used} MiB {kind} in NUMA cell {key}, which " + (
            f"now has {listed}" if cell else "is gone"
        )
        holders = (c for c in placed if any((part.cell, part.page_size_kb) == (key, size) for part in c.cells))
        causes = [Cause(HardwareKind.PAGES, frozenset([MEMORY_MB]), claim.id, text) for claim in holders]
        yield MissingMemory(key, size, needed - listed, cell is not None), causes


def without_missing(cell: Cell, missing: Sequence[MissingMemory]) -> Cell:
    def lost_mb(size: int) -> int:
        return sum(each.amount_mb for each in missing if each.may_be(cell.id, size))

    pages = {size: max(0, count - math.ceil(lost_mb(size) * 1024 / size)) for size, count in cell.huge_pages.items()}
    ordinary = max(0, memory_mb(cell, ORDINARY) - lost_mb(ORDINARY))
    return replace(cell, huge_pages=pages, memory_mb=ordinary + sum(s * count for s, count in pages.items()) // 1024)


def huge_mb(cells: Iterable[Cell]) -> int:
    return sum(memory_mb(cell, size) for cell in cells for size in cell.huge_pages)


def ordinary_mb(claims: Iterable[Claim]) -> int:
    """What the claims use outside huge pages. An instance uses the most that any of its claims has."""
    largest: dict[str, int] = {}
    for claim in claims:
        huge = sum(part.memory_mb for part in claim.cells if part.page_size_kb != ORDINARY)
        largest[claim.instance] = max(largest.get(claim.instance, 0), claim.resources.get(MEMORY_MB, 0) - huge)
    return sum(largest.values())
