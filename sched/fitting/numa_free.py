"""What is left in each NUMA cell of a node, and what a guest's cell needs of it.

A need is an amount of a measure. The filter compares the measures of all nodes as columns, and fitting
compares those of one node, so the two cannot disagree about whether a guest's cell fits in a node's.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from roost.common.claims import Claim
from roost.common.names import MEMORY_MB, VCPU
from roost.common.numa import ORDINARY, SHARED_CPUS, cell_usage, memory_mb
from roost.common.resources import Cell
from roost.common.shape import Layout, Pages, Threads
from roost.sched.ledger.hosts import Follows, HostState

Core = tuple[int, ...]


class FreeCell(NamedTuple):
    cell: Cell
    whole_cores: tuple[Core, ...]
    """Those whose every thread is dedicated and free."""
    broken_cores: tuple[Core, ...]
    """The free dedicated threads of each of the others."""
    shared_cpus: int
    overcommitted_mb: int
    """The ordinary memory that one more guest may have under the node's allocation ratio."""
    free_mb: dict[int, int]
    """Memory that no guest has, by page size."""


@dataclass(frozen=True)
class Pins:
    """How many CPUs can be pinned. With `spare`, one more must be left, and -1 says that there is not even that."""

    threads: Threads
    spare: bool

    def of(self, room: FreeCell) -> int:
        broken = sum(map(len, room.broken_cores))
        if self.threads is Threads.ISOLATE:
            return len(room.whole_cores) - (self.spare and not broken)
        free = sum(map(len, room.whole_cores)) + broken - self.spare
        if self.threads is Threads.REQUIRE:
            return min(free, sum(len(core) for core in room.whole_cores + room.broken_cores if len(core) > 1))
        return free

    def describe(self, amount: int) -> str:
        cpus = {Threads.ISOLATE: "whole cores", Threads.REQUIRE: "dedicated CPUs on sibling threads"}
        return f"{amount} {cpus.get(self.threads, 'dedicated CPUs')}" + (" and one for the emulator" * self.spare)


@dataclass(frozen=True)
class Floating:
    """How many unpinned CPUs a guest may have."""

    def of(self, room: FreeCell) -> int:
        return room.shared_cpus

    def describe(self, amount: int) -> str:
        return f"{amount} shared CPUs"


@dataclass(frozen=True)
class Memory:
    """How many MiB a guest may have in one size of page. Without `pages`, memory may be overcommitted."""

    pages: Pages | int | None
    grain_kb: int = 0
    """Where the size is left open, the largest page that divides the guest's memory."""

    def by_size(self, room: FreeCell) -> dict[int, int]:
        if self.pages is None:
            return {ORDINARY: room.overcommitted_mb}
        return {size: free for size, free in room.free_mb.items() if self._takes(size)}

    def of(self, room: FreeCell) -> int:
        return max(self.by_size(room).values(), default=-1)

    def describe(self, amount: int) -> str:
        if isinstance(self.pages, int):
            return f"{amount} MiB in pages of {self.pages} KiB"
        return f"{amount} MiB" + (" in huge pages" if self.pages is Pages.LARGE else "")

    def _takes(self, size_kb: int) -> bool:
        if size_kb == ORDINARY:
            return self.pages in (Pages.SMALL, Pages.ANY)
        return size_kb == self.pages or (self.grain_kb > 0 and self.grain_kb % size_kb == 0)


Measure = Pins | Floating | Memory


class CellNeed(NamedTuple):
    """What one of a guest's cells needs."""

    memory: Memory
    amounts: tuple[tuple[Measure, int], ...]

    def fits(self, room: FreeCell) -> bool:
        return all(measure.of(room) >= amount for measure, amount in self.amounts)


@lru_cache(maxsize=1024)
def cell_needs_of(layout: Layout) -> tuple[CellNeed, ...]:
    """The memory of a guest with pinned CPUs is never overcommitted."""
    pages = layout.pages or (Pages.SMALL if any(cell.pinned for cell in layout.cells) else None)
    demands = []
    for index, cell in enumerate(layout.cells):
        spare = layout.isolates_emulator and index == 0
        amounts: list[tuple[Measure, int]] = []
        if cell.pinned or spare:
            amounts.append((Pins(layout.threads, spare), len(cell.pinned)))
        if floating := len(cell.vcpus) - len(cell.pinned):
            amounts.append((Floating(), floating))
        grain_kb = (cell.memory_mb & -cell.memory_mb) * 1024 if pages in (Pages.LARGE, Pages.ANY) else 0
        memory = Memory(pages, grain_kb)
        demands.append(CellNeed(memory, (*amounts, (memory, cell.memory_mb))))
    return tuple(demands)


def free_cells_of(host: HostState, held: Collection[Claim] = ()) -> tuple[FreeCell, ...]:
    """What an instance has `held` in a cell is there for it again, even if the cell is past its limits."""
    if own := [claim for claim in held if claim.node == host.id]:
        return _rooms(host, _claims_on(host), own)
    rooms: tuple[FreeCell, ...] = host.cache.hosts.column("cell rooms", _present_rooms, object, Follows.CLAIMS)[
        host.row
    ]
    return rooms


def empty_cells_of(host: HostState) -> tuple[FreeCell, ...]:
    return _rooms(host, (), ())


def _present_rooms(host: HostState) -> tuple[FreeCell, ...]:
    return _rooms(host, _claims_on(host), ()) if host.facts.cells else ()


def _claims_on(host: HostState) -> list[Claim]:
    claims, node = [record.claim for record in host.claims], host.node
    return (
        [*claims, Claim(host.id, host.id, host.id, {}, cells=node.numa_usage)] if node and node.numa_usage else claims
    )


def _rooms(host: HostState, claims: Collection[Claim], own: Collection[Claim]) -> tuple[FreeCell, ...]:
    used, kept = cell_usage(claims), cell_usage(own)
    taken = {cpu for claim in claims if claim.cells for cpu in claim.exclusive_cpus}
    inventories = host.provider.inventories
    cpu_ratio, ram_ratio = (inventories[n].allocation_ratio if n in inventories else 1.0 for n in (VCPU, MEMORY_MB))

    def left(cell: Cell, what: int, total: int, ratio: float = 1.0) -> int:
        return max(min(total, int(total * ratio) - used.get((cell.id, what), 0)), kept.get((cell.id, what), 0))

    return tuple(
        FreeCell(
            cell,
            *_free_cores(cell, taken),
            left(cell, SHARED_CPUS, len(cell.shared_cpus), cpu_ratio),
            left(cell, ORDINARY, memory_mb(cell, ORDINARY), ram_ratio),
            {size: left(cell, size, memory_mb(cell, size)) for size in (ORDINARY, *cell.huge_pages)},
        )
        for cell in host.facts.cells
    )


def _free_cores(cell: Cell, taken: set[int]) -> tuple[tuple[Core, ...], tuple[Core, ...]]:
    """A CPU that the node lists in no core is a core of its own."""
    free = set(cell.dedicated_cpus) - taken
    whole, broken = [], []
    for core in cell.cores:
        if free.isdisjoint(core):
            continue
        if free.issuperset(core):
            whole.append(core)
        else:
            broken.append(tuple(cpu for cpu in core if cpu in free))
        free.difference_update(core)
    return (*whole, *((cpu,) for cpu in sorted(free))), tuple(broken)


def ordinary_room_mb(host: HostState, *, empty: bool = False) -> float:
    """The MEMORY_MB left to guests without huge pages, for which the node's free huge pages are of no use."""
    cells, inventory = host.facts.cells, host.provider.inventories.get(MEMORY_MB)
    huge_mb = sum(memory_mb(cell, size) for cell in cells for size in cell.huge_pages)
    if not huge_mb or not inventory:
        return float("inf")
    total = inventory.capacity - int(huge_mb * inventory.allocation_ratio)
    if empty:
        return total
    return total - host.used(MEMORY_MB) + _charged_for_huge_pages(host)


def _charged_for_huge_pages(host: HostState) -> int:
    """An instance is charged for its largest claim, and keeps the ordinary memory of whichever has most of that."""
    charged: dict[str, int] = {}
    ordinary: dict[str, int] = {}
    for record in host.claims:
        claim = record.claim
        amount = sum(amounts.get(MEMORY_MB, 0) for amounts in claim.allocations.values())
        huge = sum(cell.memory_mb for cell in claim.cells if cell.page_size_kb != ORDINARY)
        charged[claim.instance] = max(charged.get(claim.instance, 0), amount)
        ordinary[claim.instance] = max(ordinary.get(claim.instance, 0), amount - huge)
    seated = sum(
        cell.memory_mb for cell in (host.node.numa_usage if host.node else ()) if cell.page_size_kb != ORDINARY
    )
    return seated + sum(charged.values()) - sum(ordinary.values())
