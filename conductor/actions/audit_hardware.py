"""Checks the ledger's claims by address, CPU and page, where the rest of the audit compares amounts."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

from roost.common.claims import Claim
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.hardware import cpus
from roost.common.hardware.devices import DeviceHold, capacity_of, device_holds
from roost.common.hardware.offer import Hardware, OfferedDevice
from roost.common.hardware.withheld import withheld_by
from roost.common.instances import Difference
from roost.common.resources import NodeSpec, Writer
from roost.common.views import ClaimView
from roost.conductor.actions.node_pages import all_specs

Finding = tuple[Claim, str]


def audit_hardware(context: Context, scheduler: SchedulerClient, ledger: Iterable[ClaimView]) -> list[Difference]:
    """`ledger` has the claims of agents. It asks no agent, so it covers silent nodes too."""
    on_node: dict[str, list[Claim]] = {}
    for view in ledger:
        on_node.setdefault(view.claim.node, []).append(view.claim)
    specs = all_specs(context, scheduler) if on_node else ()
    return [each for spec in specs if spec.id in on_node for each in hardware_differences(spec, on_node[spec.id])]


def hardware_differences(spec: NodeSpec, claims: Sequence[Claim]) -> list[Difference]:
    """What two instances have at once on one node, and what the node holds back so that they do not."""
    hardware, claims = Hardware.of(spec), sorted(claims, key=lambda claim: claim.id)
    found = [
        Difference(kind, claim.id, spec.name, detail)
        for kind, findings in (
            ("device-given-twice", _devices_twice(hardware, claims)),
            ("cpu-given-twice", _cpus_twice(claims)),
        )
        for claim, detail in findings
    ]
    instances = {claim.id: claim.instance for claim in claims}
    for cause in withheld.causes if (withheld := withheld_by(hardware, claims)) else ():
        holder = f"; the holder is instance {instances[cause.claim]}" if cause.claim else ""
        found.append(Difference(f"{cause.kind}-held-back", cause.claim, spec.name, cause.text + holder))
    return list(dict.fromkeys(found))


def _cpus_twice(claims: Sequence[Claim]) -> Iterator[Finding]:
    sole = {claim.id: claim.exclusive_cpus for claim in claims if claim.cells}
    for holder in (claim for claim in claims if sole.get(claim.id)):
        for other in (claim for claim in claims if claim.instance != holder.instance):
            if holder.id < other.id and (both := sole[holder.id] & sole.get(other.id, set())):
                yield other, f"instances {holder.instance} and {other.instance} both hold {cpus.cpus_named(both)}"
            if both := cpus.floats_on(other, sole[holder.id]):
                named = cpus.cpus_named(both)
                yield other, f"instance {other.instance} floats on {named}, which instance {holder.instance} holds"


def _devices_twice(hardware: Hardware, claims: Sequence[Claim]) -> Iterator[Finding]:
    devices = {device.id: device for device in hardware.devices}
    at: dict[str, list[DeviceHold]] = {}
    for hold in device_holds(hardware, claims):
        at.setdefault(hold.key, []).append(hold)
    for key, holds in at.items():
        instances = sorted({hold.claim.instance for hold in holds})
        # A provider with no address is not one piece of hardware, so comparing amounts is enough.
        addressed = any(hold.provider in hold.claim.devices for hold in holds)
        if addressed and len(instances) > 1 and not _are_shares(holds, devices.get(holds[0].provider)):
            yield holds[-1].claim, f"instances {', '.join(instances)} together have more than all of the device {key}"
        for part in holds:
            for whole in at.get(part.part_of, ()):
                if whole.claim.instance != part.claim.instance:
                    rest = f"a function of {whole.key}, which instance {whole.claim.instance} has"
                    yield part.claim, f"instance {part.claim.instance} has {key}, {rest}"


def _are_shares(holds: Sequence[DeviceHold], device: OfferedDevice | None) -> bool:
    """Whether these holds on one address add up to at most the device, each by the size that it had when claimed."""
    now = capacity_of(device) if device else {}
    added = {name for name, each in device.inventories.items() if each.writer is Writer.API} if device else set()
    for one, other in itertools.permutations(holds, 2):
        known = {*(now if other.capacity is None else other.capacity), *other.amounts, *added}
        if one.claim.instance != other.claim.instance and (
            one.provider != other.provider or known.isdisjoint(one.amounts)
        ):
            return False
    parts: dict[str, dict[str, Fraction]] = {}
    for hold in holds:
        for name, amount in hold.amounts.items():
            if size := (hold.capacity or now).get(name):
                by_instance, key = parts.setdefault(name, {}), hold.claim.instance
                by_instance[key] = max(Fraction(amount, size), by_instance.get(key, Fraction()))
    return all(sum(by_instance.values()) <= 1 for by_instance in parts.values())
