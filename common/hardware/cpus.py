"""Which CPUs cannot be given out, because a guest still runs on them from before the CPU sets changed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from roost.common.claims import Claim, CpuRanges
from roost.common.hardware.offer import Cause, Hardware, HardwareKind
from roost.common.names import PCPU, VCPU
from roost.common.resources import Cell


@lru_cache(maxsize=1024)
def ranges_of(*groups: tuple[int, ...]) -> CpuRanges:
    """Cached, so that the claims on all nodes of one kind share one object."""
    ranges: list[tuple[int, int]] = []
    for cpu in sorted({cpu for group in groups for cpu in group}):
        first = ranges.pop()[0] if ranges and ranges[-1][1] == cpu - 1 else cpu
        ranges.append((first, cpu))
    return tuple(ranges)


def in_ranges(ranges: CpuRanges, cpus: Collection[int]) -> set[int]:
    return {cpu for first, last in ranges for cpu in cpus if first <= cpu <= last}


def cpus_named(cpus: Iterable[int]) -> str:
    """As in "CPU 2-3,8"."""
    return "CPU " + ",".join(str(a) if a == b else f"{a}-{b}" for a, b in ranges_of(tuple(cpus)))


def floating_cells(claim: Claim, cells: Sequence[Cell]) -> Sequence[Cell]:
    """The cells over whose shared CPUs the claim's guest floats."""
    if not claim.cells:
        return cells if VCPU in claim.allocations.get(claim.node, ()) else ()
    unpinned = {part.cell for part in claim.cells if len(part.vcpus) > len(part.pins)}
    return [cell for cell in cells if cell.id in unpinned] if unpinned else ()


def lacks_shared_cpus(claim: Claim, cells: Sequence[Cell]) -> bool:
    """Whether the guest, or one of its NUMA cells, would have no CPU to float on."""
    found = [bool(cell.shared_cpus) for cell in floating_cells(claim, cells)]
    return bool(found) and not (all(found) if claim.cells else any(found))


def floats_on(claim: Claim, cpus: Collection[int]) -> set[int]:
    """Those of `cpus` that the claim's guest is known to float on."""
    return in_ranges(claim.hardware.shared_cpus, cpus) if claim.hardware else set()


def sole_cpus(claim: Claim, cells: Sequence[Cell]) -> set[int]:
    """The claim's exclusive CPUs, and if it has whole cores, any threads that those have gained."""
    cpus = claim.exclusive_cpus
    if (claim.hardware and claim.hardware.whole_cores) or any(part.idle_cpus for part in claim.cells):
        pinned = set(claim.pinned_cpus)
        cpus.update(cpu for cell in cells for core in cell.cores if not pinned.isdisjoint(core) for cpu in core)
    return cpus


def withheld_cpus(hardware: Hardware, claims: Collection[Claim]) -> Iterator[tuple[set[int], Cause]]:
    """Sets of CPUs, each with a cause. A pinned CPU that is still dedicated is not among them: it is simply taken."""
    cells = hardware.facts.cells
    shared = {cpu for cell in cells for cpu in cell.shared_cpus}
    dedicated = {cpu for cell in cells for cpu in cell.dedicated_cpus}
    floated: dict[CpuRanges, set[int]] = {}
    for claim in claims:
        if dedicated and claim.hardware and (ranges := claim.hardware.shared_cpus):
            if ranges not in floated:
                floated[ranges] = in_ranges(ranges, dedicated)
            if cpus := floated[ranges]:
                text = f"the dedicated set has {cpus_named(cpus)}, on which a guest still floats"
                yield cpus, Cause(HardwareKind.CPU, frozenset([PCPU]), claim.id, text)
        if not claim.cells:
            continue
        sole = sole_cpus(claim, cells)
        if cpus := sole & shared:
            text = f"the shared set has {cpus_named(cpus)}, which a pinned guest holds"
            if not hardware.facts.narrows_shared_cpus:
                cpus, text = shared, f"{text}, and the agent cannot keep other guests off a part of that set"
            yield cpus, Cause(HardwareKind.CPU, frozenset([VCPU]), claim.id, text)
        if cpus := (sole - claim.exclusive_cpus) & dedicated:
            text = f"a core that a guest holds whole has gained {cpus_named(cpus)}"
            yield cpus, Cause(HardwareKind.CPU, frozenset([PCPU]), claim.id, text)
