"""Which of a machine's CPUs a claim's guest may run on."""

from collections.abc import Iterable, Sequence

from roost.agent.drivers.base import DriverError
from roost.common.claims import Claim
from roost.common.hardware.cpus import floats_on
from roost.common.resources import Cell


def shared_cpus(cells: Sequence[Cell]) -> dict[int, list[int]]:
    """The shared CPUs of each NUMA cell, by cell id."""
    return {cell.id: list(cell.shared_cpus) for cell in cells}


def cpus_by_vcpu(claim: Claim, shared: dict[int, list[int]]) -> dict[int, list[int]]:
    """Host CPUs for each vCPU: its pinned CPU, or its NUMA cell's shared CPUs. Empty if the claim has no cells."""
    return {
        vcpu: [cell.pins[vcpu]] if vcpu in cell.pins else _given(claim, shared.get(cell.cell, []))
        for cell in claim.cells
        for vcpu in cell.vcpus
    }


def all_cpus(claim: Claim, shared: dict[int, list[int]]) -> set[int]:
    """All the guest's host CPUs. One without NUMA cells floats over every cell's shared CPUs."""
    if by_vcpu := cpus_by_vcpu(claim, shared):
        return {cpu for cpus in by_vcpu.values() for cpu in cpus}
    return set(_given(claim, [cpu for cpus in shared.values() for cpu in cpus]))


def as_list(numbers: Iterable[int]) -> str:
    return ",".join(map(str, sorted(set(numbers))))


def _given(claim: Claim, shared: list[int]) -> list[int]:
    """The shared CPUs that the claim notes. Another guest may be pinned to the rest, from before they were shared."""
    if not (claim.hardware and claim.hardware.shared_cpus):
        return shared
    if given := floats_on(claim, shared):
        return sorted(given)
    raise DriverError("the CPUs that the guest was to float on are no longer shared")
