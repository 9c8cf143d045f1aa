"""Which of a machine's CPUs a claim's guest may run on."""

from collections.abc import Iterable, Sequence

from roost.common.claims import Claim
from roost.common.resources import Cell


def shared_cpus(cells: Sequence[Cell]) -> dict[int, list[int]]:
    """By cell id."""
    return {cell.id: list(cell.shared_cpus) for cell in cells}


def cpus_by_vcpu(claim: Claim, shared: dict[int, list[int]]) -> dict[int, list[int]]:
    """A guest CPU has its pin, or else floats over its cell's shared CPUs. Empty if the claim names no cells."""
    return {
        vcpu: [cell.pins[vcpu]] if vcpu in cell.pins else shared.get(cell.cell, [])
        for cell in claim.cells
        for vcpu in cell.vcpus
    }


def all_cpus(claim: Claim, shared: dict[int, list[int]]) -> set[int]:
    """A guest with no cells floats over all shared CPUs, and so keeps off those that others have pinned."""
    return {cpu for cpus in (cpus_by_vcpu(claim, shared) or shared).values() for cpu in cpus}


def as_list(numbers: Iterable[int]) -> str:
    return ",".join(map(str, sorted(set(numbers))))
