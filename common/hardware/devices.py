"""Which devices cannot be given out, because a claim holds the same hardware under another description."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from roost.common.claims import Claim, DeviceNote
from roost.common.hardware.offer import Cause, Hardware, HardwareKind, OfferedDevice
from roost.common.resources import Amounts, Writer
from roost.common.wire import MAX_AMOUNT

_PCI = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}):([0-9a-f]{2})\.[0-7]")


class DeviceHold(NamedTuple):
    """One claim's part of one device."""

    claim: Claim
    provider: str
    key: str
    amounts: Amounts
    capacity: Mapping[str, int] | None
    """The device's capacity when it was claimed, if that was noted."""
    part_of: str
    """The address of its physical function, if it is a virtual one."""


def key_of(device: OfferedDevice) -> str:
    """What a device is known by: its address, or if it has none, its provider id."""
    return device.address.lower() or device.id


def capacity_of(device: OfferedDevice) -> dict[str, int]:
    return {name: min(inventory.capacity, MAX_AMOUNT) for name, inventory in sorted(device.inventories.items())}


def note_of(hardware: Hardware, device: OfferedDevice) -> DeviceNote:
    key = key_of(device)
    return DeviceNote(key, tuple(capacity_of(device).items()), (hardware.facts.physical_functions or {}).get(key, ""))


def device_holds(hardware: Hardware, claims: Collection[Claim]) -> Iterator[DeviceHold]:
    keys = {device.id: key_of(device) for device in hardware.devices}
    functions = hardware.facts.physical_functions or {}
    for claim in claims:
        for provider, amounts in claim.allocations.items():
            # The claim's address counts, since the guest keeps that one if the provider gets another.
            if key := claim.devices.get(provider, "").lower() or keys.get(provider):
                notes = claim.hardware.devices if claim.hardware else ()
                note = next((each for each in notes if each.key == key), None)
                part_of = (note.part_of if note else "") or functions.get(key, "")
                yield DeviceHold(claim, provider, key, amounts, dict(note.capacity) if note else None, part_of)


def withheld_devices(hardware: Hardware, claims: Collection[Claim]) -> Iterator[tuple[str, Cause]]:
    """Provider ids, each with a cause. A device is held back whole, since its old and new units cannot be compared."""
    # In order of name, so that everyone takes the same of two entries for one address.
    offered = sorted((device for device in hardware.devices if device.inventories), key=lambda device: device.name)
    if not offered:
        return
    keys, functions = {key_of(device) for device in offered}, hardware.facts.physical_functions
    at: dict[str, list[DeviceHold]] = {}
    within: dict[str, list[DeviceHold]] = {}
    unlisted = []
    for hold in device_holds(hardware, claims):
        at.setdefault(hold.key, []).append(hold)
        within.setdefault(hold.part_of, []).append(hold)
        if functions is None and hold.key not in keys:
            unlisted.append(hold)
    seen = set()
    for device in offered:
        key = key_of(device)
        found: list[tuple[DeviceHold | None, str]] = [(hold, _change(hold, device)) for hold in at.get(key, ())]
        for hold in (*at.get((functions or {}).get(key, ""), ()), *within.get(key, ())):
            found.append((hold, f"overlaps {hold.key}, which is claimed"))
        found += [(h, f"may overlap {h.key}, which is claimed") for h in unlisted if _may_be_one_card(h.key, key)]
        if key in seen and key not in at:
            found.append((None, f"is listed twice, and is not given out as {device.name}"))
        seen.add(key)
        for holder, why in found:
            if why:
                text = f"the device {device.address or device.name} {why}"
                yield (
                    device.id,
                    Cause(HardwareKind.DEVICE, frozenset(device.inventories), holder and holder.claim.id, text),
                )


def offers_overlapping_devices(hardware: Hardware) -> bool:
    """Whether a physical function is offered beside its virtual ones, so that any claim may hold the others back."""
    if not (functions := hardware.facts.physical_functions):
        return False
    keys = {key_of(device) for device in hardware.devices if device.inventories}
    return any(functions.get(key) in keys for key in keys)


def keeps_device(own: Collection[Claim], device: OfferedDevice) -> bool:
    """Whether one of an instance's claims has this very device, under this provider."""
    return any(
        device.id in claim.allocations and claim.devices.get(device.id, device.address) == device.address
        for claim in own
    )


def _change(hold: DeviceHold, device: OfferedDevice) -> str:
    """How the offer of a device contradicts a claim on it, or "" if their amounts can be counted together."""
    if hold.provider != device.id:
        return "is claimed under another provider"
    now, then = capacity_of(device), hold.capacity
    # What another writer adds to a device is not the agent's description of the hardware.
    described = [name for name in now if device.inventories[name].writer is Writer.AGENT]
    if then is None:
        new = described if now.keys().isdisjoint(hold.amounts) else []
    else:
        new = [name for name in described if name not in then]
    # A provider with no address may be a mere budget, such as of bandwidth, which can really grow.
    if new and (device.address or hold.amounts.keys() - now.keys()):
        return f"is claimed as {', '.join(sorted(hold.amounts))}, and is now offered as {', '.join(new)}"
    for name in described if then and device.address else ():
        if then and now[name] > then[name]:
            return f"was claimed when it had {then[name]} {name}, and is now offered as {now[name]}"
    return ""


def _may_be_one_card(one: str, other: str) -> bool:
    """A guess, for an agent that does not say: virtual functions follow their physical one, on its bus or the next."""
    first, second = _PCI.fullmatch(min(one, other)), _PCI.fullmatch(max(one, other))
    if not (first and second and first[1] == second[1]):
        return False
    return first[2] == second[2] or (int(second[2], 16) - int(first[2], 16) == 1 and second[3] != "00")
