"""What these rules read of a node, and the form in which they say why something is held back."""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple, Protocol, Self

from roost.common.resources import Inventory, NodeFacts, NodeSpec


class OfferedDevice(Protocol):
    """A child provider, as an agent describes it or as the ledger has it. One with no inventory is not offered."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def address(self) -> str: ...

    @property
    def inventories(self) -> Mapping[str, Inventory]: ...


class Hardware(NamedTuple):
    node: str
    inventories: Mapping[str, Inventory]
    devices: Collection[OfferedDevice]
    facts: NodeFacts

    @classmethod
    def of(cls, spec: NodeSpec) -> Self:
        return cls(spec.id, spec.inventories, spec.devices, spec.facts)

    def ratio(self, name: str) -> float:
        return self.inventories[name].allocation_ratio if name in self.inventories else 1.0


class HardwareKind(StrEnum):
    DEVICE = "device"
    CPU = "cpu"
    PAGES = "pages"


class Cause(NamedTuple):
    kind: HardwareKind
    classes: frozenset[str]
    """The resource classes of which less is offered."""
    claim: str | None
    """The claim that has to go, if there is one."""
    text: str
    """Other projects read this in refusals, so it names no instance."""
