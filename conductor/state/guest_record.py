"""What a guest stores of its instance (rule 23), so that the instance can follow it or be made again from it."""

import msgspec
from msgspec.structs import replace

from roost.common.claims import Claim
from roost.common.guests import Firmware
from roost.common.instances import Operation, Placing
from roost.common.requests import Group
from roost.common.wire import Value
from roost.conductor.state.instance import Instance

MAX_BYTES = 32_768
"""Drivers keep the record in a label or in metadata. A larger one goes without its hints and image properties."""


class GuestRecord(Value, frozen=True):
    name: str
    placing: Placing
    group: Group | None = None
    serial: int = -1
    """The instance's serial when the claim was asked for."""
    source: str = ""
    """The claim from which the instance was moved or evacuated to this one."""
    resized: bool = False
    """While `source` has its guest, the resize awaits confirm or revert."""
    firmware: Firmware = Firmware.BIOS


def record_of_attempt(instance: Instance) -> GuestRecord:
    assert instance.attempt
    placing = replace(instance.move.placing, force=instance.placing.force) if instance.move else instance.placing
    source, resized = instance.home.claim if instance.home else "", instance.operation is Operation.RESIZE
    return GuestRecord(
        instance.name, placing, instance.group, instance.attempt.serial, source, resized, instance.firmware
    )


def claim_for_guest(instance: Instance) -> Claim:
    """The attempt's claim, with the record that its guest is to store."""
    assert instance.attempt and instance.attempt.selection and instance.attempt.selection.decision
    record = record_of_attempt(instance)
    # A field that is too large by itself would be encoded in vain for each member of its batch.
    owner = "move.placing." if instance.move else "placing."
    too_large = any(part.size > MAX_BYTES for path, part in instance.shared.items() if path.startswith(owner))
    if too_large or len(text := msgspec.json.encode(record)) > MAX_BYTES:
        smaller = replace(record.placing, hints={}, image_properties={}, force=(), avoid=())
        text = msgspec.json.encode(replace(record, placing=smaller))
    return replace(instance.attempt.selection.decision, instance_record=text.decode() if len(text) <= MAX_BYTES else "")


def read_record(text: str) -> GuestRecord | None:
    """None for a guest of the first release, which stores only its claim."""
    try:
        return msgspec.json.decode(text, type=GuestRecord)
    except msgspec.DecodeError:
        return None


def placing_of(claim: Claim) -> Placing:
    """The part of a request that its claim shows, for a guest that has no record."""
    return Placing(
        flavor=claim.flavor or None,
        resources=claim.resources,
        zone=claim.zone or None,
        image_properties=claim.image_properties,
        ports=claim.ports,
        priority=claim.terms.priority,
        time_limit=claim.terms.time_limit,
        preemptible=claim.terms.preemptible,
    )
