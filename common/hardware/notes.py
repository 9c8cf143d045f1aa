"""Writes on a claim what its amounts stand for, so that this is still known after the node has changed."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from roost.common.claims import Claim, DeviceNote, HardwareNote
from roost.common.hardware.cpus import floating_cells, ranges_of
from roost.common.hardware.devices import device_holds, note_of
from roost.common.hardware.offer import Hardware
from roost.common.resources import Cell


def note_for(
    claim: Claim, hardware: Hardware, cells: Sequence[Cell], *, whole_cores: bool = False, own: Collection[Claim] = ()
) -> HardwareNote | None:
    """`cells` have the shared CPUs that the guest may use, and `own` are the instance's other claims."""
    shared = ranges_of(*[cell.shared_cpus for cell in floating_cells(claim, cells)])
    notes = [
        _with_larger_capacity(note_of(hardware, device), claim, hardware, own) if own else note_of(hardware, device)
        for device in hardware.devices
        if device.id in claim.allocations
        and device.inventories
        and claim.devices.get(device.id, device.address) == device.address
    ]
    devices = tuple(sorted(notes, key=lambda note: note.key))
    return HardwareNote(shared, whole_cores, devices) if shared or whole_cores or devices else None


def noted_before_change(claim: Claim, before: Hardware, after: Hardware) -> Claim:
    """For a claim of a release that wrote no notes: the claim with one, if this change would lose what it says."""
    if claim.hardware:
        return claim
    note = note_for(claim, before, before.facts.cells)
    return replace(claim, hardware=note) if note and note != note_for(claim, after, after.facts.cells) else claim


def _with_larger_capacity(note: DeviceNote, claim: Claim, hardware: Hardware, own: Collection[Claim]) -> DeviceNote:
    """An instance that keeps its shares of a device that has shrunk has no larger part of it than before."""
    for hold in device_holds(hardware, own):
        wanted = claim.allocations.get(hold.provider)
        if hold.key == note.key and wanted and all(n <= hold.amounts.get(name, 0) for name, n in wanted.items()):
            then = hold.capacity or {}
            note = replace(note, capacity=tuple((name, max(n, then.get(name, 0))) for name, n in note.capacity))
    return note
