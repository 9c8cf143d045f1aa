"""The parsed form of a shape: request groups, required traits and the guest's NUMA layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from roost.common.resources import Amounts


class Threads(StrEnum):
    """`hw:cpu_thread_policy`: how pinned CPUs are placed on cores that have several threads."""

    PREFER = "prefer"
    """Whole cores where there are any."""
    REQUIRE = "require"
    """Only cores that have at least two threads free."""
    ISOLATE = "isolate"
    """A whole core for each CPU, with its other threads kept empty."""


class Pages(StrEnum):
    SMALL = "small"
    LARGE = "large"
    ANY = "any"


class Affinity(StrEnum):
    """`hw:pci_numa_affinity_policy`: where a device may be, relative to its guest's NUMA cells."""

    REQUIRED = "required"
    """In one of the guest's cells."""
    SOCKET = "socket"
    """On the same socket as one of the guest's cells."""
    LEGACY = "legacy"
    """In one of the guest's cells, unless the device's cell is not known."""
    PREFERRED = "preferred"
    """Anywhere."""


@dataclass(frozen=True)
class GuestCell:
    memory_mb: int
    vcpus: tuple[int, ...]
    pinned: tuple[int, ...]
    """The subset of `vcpus` that get a dedicated host CPU each."""


@dataclass(frozen=True, eq=False)
class Layout:
    """A guest's NUMA cells. Each is placed within one host cell, and no two share one."""

    cells: tuple[GuestCell, ...]
    threads: Threads = Threads.PREFER
    pages: Pages | int | None = None
    """A number is the size of huge pages in KiB."""
    isolates_emulator: bool = False
    """The first cell needs one more dedicated CPU."""
    packs: bool = False
    """Prefer the node's fullest cells to its emptiest."""


@dataclass(frozen=True)
class Need:
    """Required and forbidden names, of either traits or aggregates."""

    any_of: tuple[frozenset[str], ...] = ()
    """At least one name from each of these sets."""
    none_of: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.any_of or self.none_of)

    def met_by(self, names: Mapping[str, object] | frozenset[str] | set[str]) -> bool:
        return not any(name in names for name in self.none_of) and all(
            any(name in names for name in choices) for choices in self.any_of
        )


@dataclass(frozen=True)
class RequestGroup:
    """Amounts that belong together. One provider serves a named group; several may serve the unnamed one."""

    suffix: str
    resources: Amounts
    traits: Need = Need()
    aggregates: Need = Need()
    in_tree: str | None = None
    affinity: Affinity | None = None
    """For the group of a PCI alias, the alias's NUMA affinity policy. `Shape.affinity` overrides it."""
    avoided: frozenset[str] = frozenset()
    """Providers that must not serve a named group, for a reason that their traits and inventories do not show."""


@dataclass(frozen=True, eq=False)
class Shape:
    groups: tuple[RequestGroup, ...]
    isolate: bool = False
    """No two named groups share a provider."""
    root_traits: Need = Need()
    same_subtree: tuple[frozenset[str], ...] = ()
    """Sets of suffixes. In each, one group's provider is an ancestor of all the others'."""
    specs: Mapping[str, str] = field(default_factory=dict)
    """Every extra spec, as text."""
    numa: Layout | None = None
    affinity: Affinity | None = None
    """The NUMA affinity policy for all of the guest's devices."""
    aliases: tuple[tuple[str, int], ...] = ()
    """PCI aliases and their counts. Only the scheduler's configuration can turn them into groups."""

    @cached_property
    def totals(self) -> Amounts:
        total: Amounts = {}
        for group in self.groups:
            for name, amount in group.resources.items():
                total[name] = total.get(name, 0) + amount
        return total
