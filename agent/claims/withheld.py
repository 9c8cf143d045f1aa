"""The part of the agent's check that holds after the node has changed under its claims."""

from collections.abc import Collection

from msgspec.structs import replace

from roost.common.claims import Claim, charge
from roost.common.hardware import cpus
from roost.common.hardware.devices import device_holds, keeps_device, withheld_devices
from roost.common.hardware.offer import Hardware
from roost.common.hardware.pages import huge_mb, ordinary_mb
from roost.common.hardware.withheld import Withheld
from roost.common.names import MEMORY_MB


def device_objection(hardware: Hardware, others: Collection[Claim], own: Collection[Claim], claim: Claim) -> str | None:
    wanted = {device.id: device for device in hardware.devices if device.id in claim.allocations}
    if not wanted:
        return None
    before = charge(own)
    # The new claim may be the one that was decided on an older description, so it is judged against the offer too.
    shared = {hold.provider for hold in device_holds(hardware, others)}
    outdated = [(key, cause) for key, cause in withheld_devices(hardware, [claim]) if key in shared]
    for key, cause in (*withheld_devices(hardware, others), *outdated):
        # Which of two entries for a free device is used is the scheduler's choice.
        if key in wanted and cause.claim:
            adds = any(amount > before.get(key, {}).get(name, 0) for name, amount in claim.allocations[key].items())
            if adds or not keeps_device(own, wanted[key]):
                return cause.text
    return None


def cpu_objection(hardware: Hardware, others: Collection[Claim], claim: Claim) -> str | None:
    cells = hardware.facts.cells
    if not cells:
        return None
    sole = cpus.sole_cpus(claim, cells)
    pinned = {cpu for other in others if other.cells for cpu in cpus.sole_cpus(other, cells)}
    if taken := sole & pinned:
        return f"CPU {min(taken)} belongs to another instance"
    for other in others if sole else ():
        if taken := cpus.floats_on(other, sole):
            return f"another instance still floats on {cpus.cpus_named(taken)}"
    taken = cpus.floats_on(claim, pinned)
    if claim.hardware and claim.hardware.shared_cpus and hardware.facts.narrows_shared_cpus:
        given = [replace(cell, shared_cpus=tuple(cpus.floats_on(claim, cell.shared_cpus))) for cell in cells]
        if cpus.lacks_shared_cpus(claim, given):
            return "the CPUs that the guest was to float on are no longer shared"
    elif claim.cells and cpus.lacks_shared_cpus(claim, cells):
        return "the guest has unpinned CPUs in a NUMA cell that has no shared CPU"
    else:
        taken |= {cpu for cell in cpus.floating_cells(claim, cells) for cpu in cell.shared_cpus if cpu in pinned}
    return f"the guest would float on {cpus.cpus_named(taken)}, which another instance holds" if taken else None


def memory_objection(
    hardware: Hardware, withheld: Withheld, others: Collection[Claim], own: Collection[Claim], claim: Claim
) -> str | None:
    """Huge pages that are held and no longer listed are not ordinary memory, even for a guest with no NUMA cells."""
    inventory, wanted = hardware.inventories.get(MEMORY_MB), ordinary_mb([claim])
    if not (withheld.huge_mb and inventory) or wanted <= ordinary_mb(own):
        return None
    in_pages = int((huge_mb(hardware.facts.cells) + withheld.huge_mb) * inventory.allocation_ratio)
    short = ordinary_mb(others) + wanted + in_pages - inventory.capacity
    return f"the node is short of {short} {MEMORY_MB} outside huge pages" if short > 0 else None
