"""A claim: what one instance holds on one node. Scheduler and agent count claims by the same rules.

Its life cycle is the table in sched/claims/lifecycle.py.
"""

from collections.abc import Collection
from enum import StrEnum
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from roost.common.names import DISK_GB
from roost.common.resources import Amounts
from roost.common.wire import Amount, Name, Scalar, Text, Uuid, Value

Allocations = dict[str, Amounts]
"""Amounts by provider id."""
_Copied = Annotated[str, Meta(max_length=255)]
"""Text that was checked in the request. Checking it again would double the cost of reading a claim."""


class ClaimState(StrEnum):
    RESERVED = "reserved"
    CLAIMED = "claimed"
    DROPPING = "dropping"
    GONE = "gone"


class Power(StrEnum):
    """The state of a claim's guest."""

    NONE = "none"
    """It has not been created yet."""
    RUNNING = "running"
    STOPPED = "stopped"
    MISSING = "missing"
    """It was created, and the driver no longer finds it."""


class CellClaim(Value, frozen=True):
    """One NUMA cell of a guest, and where it lies on the node."""

    cell: Amount
    memory_mb: Amount
    vcpus: tuple[Amount, ...]
    """The guest's CPUs in this cell."""
    pins: dict[Amount, Amount] = {}
    """The node's CPU for each guest CPU that is pinned. The others float over the cell's shared CPUs."""
    idle_cpus: tuple[Amount, ...] = ()
    """Siblings of the pins that are kept empty."""
    page_size_kb: Amount = 0
    """The size of its huge pages, or 0 for ordinary memory."""


class Claim(Value, frozen=True):
    """It never changes: a resize or a move makes a second one."""

    id: Uuid
    instance: Uuid
    node: str
    allocations: Allocations
    project: _Copied = ""
    user: _Copied = ""
    request_id: _Copied = ""
    flavor: _Copied = ""
    zone: _Copied = ""
    """The zone that was asked for, if one was."""
    group: Uuid | None = None
    pool: Text = ""
    """The name of the pool that holds its disk, if that is not on the node."""
    cells: tuple[CellClaim, ...] = ()
    emulator_cpus: tuple[Amount, ...] = ()
    """Dedicated CPUs for the emulator's threads."""
    devices: dict[str, Text] = {}
    """The address of each device, by provider id."""
    copy_of: Uuid | None = None
    """The claim whose disk this one's is copied from. While both exist, the two disks add up."""
    image_properties: dict[Name, Scalar] = {}
    """Those of its request, for the weigher that gathers or spreads like images."""

    @property
    def pinned_cpus(self) -> list[int]:
        return sorted(cpu for cell in self.cells for cpu in cell.pins.values())

    @property
    def exclusive_cpus(self) -> set[int]:
        """Every CPU that no other instance may have."""
        return {
            *self.emulator_cpus,
            *(c for cell in self.cells for c in (*cell.pins.values(), *cell.idle_cpus)),
        }

    @property
    def resources(self) -> Amounts:
        total: Amounts = {}
        for amounts in self.allocations.values():
            for name, amount in amounts.items():
                total[name] = total.get(name, 0) + amount
        return total


LEDGER_FIELDS = ("project",)
"""The fields of a claim that the ledger owns. An agent omits fields that are newer than itself, so its report never
changes these."""


def with_ledger_fields(reported: Claim, recorded: Claim) -> Claim:
    """An agent's copy of a claim, with the ledger's values of `LEDGER_FIELDS`."""
    if reported.instance != recorded.instance:  # a restored ledger has given the id out again
        return reported
    return replace(reported, **{name: getattr(recorded, name) for name in LEDGER_FIELDS})


def charge(claims: Collection[Claim]) -> Allocations:
    """What the claims of one instance cost together: the larger amount, except that copied disks add up."""
    if len(claims) == 1:
        return next(iter(claims)).allocations
    total: Allocations = {}
    present = {claim.id for claim in claims}
    for claim in sorted(claims, key=lambda claim: claim.copy_of in present):
        copies = claim.copy_of in present
        for provider, amounts in claim.allocations.items():
            held = total.setdefault(provider, {})
            for name, amount in amounts.items():
                before = held.get(name, 0)
                held[name] = before + amount if copies and name == DISK_GB else max(before, amount)
    return total


def add_usage(used: Allocations, allocations: Allocations, sign: int) -> None:
    """Add allocations to a running total, or take them off. Entries that reach zero are removed."""
    for provider, amounts in allocations.items():
        held = used.get(provider)
        if held is None:
            held = used[provider] = {}
        for name, amount in amounts.items():
            if left := held.get(name, 0) + sign * amount:
                held[name] = left
            else:
                held.pop(name, None)
        if not held:
            del used[provider]
