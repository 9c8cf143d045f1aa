"""A claim: what one instance holds on one node. Scheduler and agent count claims by the same rules.

Its life cycle is the table in sched/claims/lifecycle.py.
"""

import math
import zlib
from collections.abc import Collection
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, msgpack
from msgspec.structs import replace

from roost.common.guests import PublishedPort
from roost.common.names import DISK_GB
from roost.common.resources import Amounts
from roost.common.wire import Amount, Name, Scalar, Seconds, Text, Uuid, Value

Allocations = dict[str, Amounts]
"""Amounts by provider id."""
CpuRanges = tuple[tuple[Amount, Amount], ...]
"""CPUs as the first and the last of each run."""
_ValidatedText = Annotated[str, Meta(max_length=255)]
"""Text that was validated in the request. Validating it again would double the cost of reading a claim."""
MAX_PRIORITY = 1_000_000
MAX_TIME_LIMIT_S = 3650 * 86400
Priority = Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
TimeLimit = Annotated[float, Meta(gt=0, le=MAX_TIME_LIMIT_S)]
"""In seconds."""


class ClaimState(StrEnum):
    RESERVED = "reserved"
    CLAIMED = "claimed"
    DROPPING = "dropping"
    GONE = "gone"


class Power(StrEnum):
    """The state of a claim's guest."""

    NONE = "none"
    """The guest has not been created yet."""
    RUNNING = "running"
    STOPPED = "stopped"
    MISSING = "missing"
    """The guest was created, and the driver no longer finds it."""


class CellClaim(Value, frozen=True):
    """One NUMA cell of a guest, and the host cell that it is placed on."""

    cell: Amount
    memory_mb: Amount
    vcpus: tuple[Amount, ...]
    """The guest's CPUs in this cell."""
    pins: dict[Amount, Amount] = {}
    """The host CPU for each pinned guest CPU. Unpinned CPUs float over the cell's shared CPUs."""
    idle_cpus: tuple[Amount, ...] = ()
    """Thread siblings of the pinned CPUs that are kept unused."""
    page_size_kb: Amount = 0
    """The size of its huge pages, or 0 for ordinary memory."""


class DeviceNote(Value, frozen=True):
    key: _ValidatedText
    """The device's address, or if it has none, its provider id."""
    capacity: tuple[tuple[str, Amount], ...]
    """By resource class."""
    part_of: _ValidatedText = ""
    """The address of its physical function, if it is a virtual one."""


class HardwareNote(Value, frozen=True):
    """What a claim's amounts stood for when it was made. Claims on identical nodes have equal notes, and share one."""

    shared_cpus: CpuRanges = ()
    """The CPUs that the guest's unpinned CPUs may float on."""
    whole_cores: bool = False
    """No other guest may use a sibling of its pinned CPUs."""
    devices: tuple[DeviceNote, ...] = ()


class DomainRule(Value, frozen=True):
    """The hard policy of a claim's group over a failure domain. It binds whether or not the group is stored."""

    domain: _ValidatedText
    most: Amount | None = None
    """The most members in one place; or None for affinity, where all are in one."""


class Terms(Value, frozen=True):
    """The terms on which an instance has its room."""

    priority: Priority = 0
    preemptible: bool = False
    time_limit: TimeLimit | None = None
    since: Seconds = 0
    """When the time limit began to run. In a request, 0 stands for the time of the reservation."""

    @property
    def precedence(self) -> int:
        """Its priority in the queue. A preemptible request comes after every other, as any of them could evict it."""
        return self.priority - self.preemptible * (2 * MAX_PRIORITY + 1)

    @property
    def ends_at(self) -> float:
        return self.since + self.time_limit if self.time_limit else math.inf


PLAIN_TERMS = Terms()


class Claim(Value, frozen=True):
    """What one instance holds on one node. A claim never changes: a resize or a move makes a second one."""

    id: Uuid
    instance: Uuid
    node: str
    allocations: Allocations
    project: _ValidatedText = ""
    user: _ValidatedText = ""
    request_id: _ValidatedText = ""
    flavor: _ValidatedText = ""
    zone: _ValidatedText = ""
    """The availability zone that was requested, if any."""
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
    """The request's image properties, for the weigher that packs or spreads instances with similar images."""
    instance_record: str = ""
    """What the conductor needs to adopt the instance, in its own format. Only orders and guests carry it."""
    hardware: HardwareNote | None = None
    domain_rule: DomainRule | None = None
    ports: tuple[PublishedPort, ...] = ()
    terms: Terms = PLAIN_TERMS

    @property
    def pinned_cpus(self) -> list[int]:
        return sorted(cpu for cell in self.cells for cpu in cell.pins.values())

    @property
    def exclusive_cpus(self) -> set[int]:
        """Every host CPU that no other instance may use."""
        return {
            *self.emulator_cpus,
            *(c for cell in self.cells for c in (*cell.pins.values(), *cell.idle_cpus)),
        }

    @property
    def digest(self) -> int:
        """Of its providers, amounts, cells and CPUs, which a restored ledger may decide otherwise under the same id."""
        cpus = ([cell.cell for cell in self.cells], sorted(self.exclusive_cpus)) if self.cells else None
        return zlib.crc32(msgpack.encode((self.allocations, cpus), order="sorted"))

    @property
    def resources(self) -> Amounts:
        total: Amounts = {}
        for amounts in self.allocations.values():
            for name, amount in amounts.items():
                total[name] = total.get(name, 0) + amount
        return total


LEDGER_FIELDS = ("project", "hardware", "domain_rule", "terms")
"""The fields of a claim that the ledger owns. An agent omits fields that are newer than itself, so its report never
strips these."""


def with_ledger_fields(reported: Claim, recorded: Claim) -> Claim:
    """An agent's copy of a claim, with the ledger's values of `LEDGER_FIELDS`."""
    if reported.instance != recorded.instance:  # a ledger restored from backup has reused the claim id
        return reported
    merged = replace(reported, **{name: getattr(recorded, name) for name in LEDGER_FIELDS})
    # Or it has reused the id for this instance, in other cells or since the node changed.
    if reported.hardware or (reported.cells, reported.devices) != (recorded.cells, recorded.devices):
        return replace(merged, hardware=reported.hardware)
    return merged


def charge(claims: Collection[Claim]) -> Allocations:
    """The combined usage of one instance's claims: the larger of each amount, except that copied disks add up."""
    if len(claims) == 1:
        return next(iter(claims)).allocations
    total = largest_allocations(claims)
    if any(claim.copy_of for claim in claims):
        for provider, held in total.items():
            if DISK_GB in held:
                held[DISK_GB] = _disk_gb(claims, provider)
    return total


def largest_allocations(claims: Collection[Claim]) -> Allocations:
    """For each provider and resource class, the most that any of the claims has. The result is a new object."""
    largest: Allocations = {}
    for claim in claims:
        for provider, amounts in claim.allocations.items():
            held = largest.setdefault(provider, {})
            for name, amount in amounts.items():
                held[name] = max(held.get(name, 0), amount)
    return largest


def _disk_gb(claims: Collection[Claim], provider: str) -> int:
    """A copy adds to its source's disk where both are on this provider. Any other claim shares a disk that is here."""
    sizes = {claim.id: claim.allocations.get(provider, {}).get(DISK_GB, 0) for claim in claims}
    largest = from_elsewhere = from_here = 0
    for claim in claims:
        if claim.copy_of is None or claim.copy_of not in sizes:
            largest = max(largest, sizes[claim.id])
        elif sizes[claim.copy_of]:
            from_here += sizes[claim.id]
        else:
            from_elsewhere += sizes[claim.id]
    return max(largest, from_elsewhere) + from_here


def add_usage(used: Allocations, allocations: Allocations, sign: int) -> None:
    """Add allocations to a running total, or subtract them. Entries that reach zero are removed."""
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


def disk_provider(allocations: Allocations, node: str) -> str:
    """The provider of a claim's disk. Of several pools, a claim names the last."""
    beyond_node = [key for key, amounts in allocations.items() if DISK_GB in amounts and key != node]
    return beyond_node[-1] if beyond_node else node
