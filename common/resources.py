"""What a node offers: inventories, devices, pools and NUMA cells, as its agent describes them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from roost.common.names import PCPU, VCPU
from roost.common.wire import MAX_AMOUNT, Amount, Name, Scalar, Text, Uuid, Value

Amounts = dict[str, Amount]
"""Amounts by resource class."""

MAX_MBPS = MAX_AMOUNT // 1000
MAX_MHZ = 100_000

Unit = Annotated[int, Meta(ge=1, le=MAX_AMOUNT)]


class Writer(StrEnum):
    """Who wrote a fact in the ledger, and so who may change it."""

    AGENT = "agent"
    API = "api"


class Kind(StrEnum):
    VM = "vm"
    CONTAINER = "container"
    BAREMETAL = "baremetal"


class Feature(StrEnum):
    """What a driver can do beyond creating and destroying guests."""

    STOP = "stop"
    RESIZE = "resize"
    MIGRATE = "migrate"
    LIVE_MIGRATE = "live-migrate"
    EVACUATE = "evacuate"


class Inventory(Value, frozen=True):
    """How much of one resource class a provider has, and the sizes in which it can be allocated."""

    total: Amount
    reserved: Amount = 0
    min_unit: Unit = 1
    max_unit: Unit = MAX_AMOUNT
    step_size: Unit = 1
    allocation_ratio: Annotated[float, Meta(ge=0, le=3.5e38)] = 1.0
    writer: Writer = Writer.AGENT

    @property
    def capacity(self) -> int:
        usable = self.total - self.reserved
        return int(usable * self.allocation_ratio) if usable > 0 else 0

    def allows(self, amount: int) -> bool:
        """Whether one allocation of this size satisfies the unit limits. Current usage is not checked."""
        return self.min_unit <= amount <= self.max_unit and amount % self.step_size == 0


class Cell(Value, frozen=True):
    """One NUMA cell, less what is reserved for the host."""

    id: Amount
    memory_mb: Amount
    """All its memory, huge pages included."""
    shared_cpus: tuple[Amount, ...] = ()
    dedicated_cpus: tuple[Amount, ...] = ()
    cores: tuple[tuple[Amount, ...], ...] = ()
    """The CPUs of each physical core."""
    huge_pages: dict[Unit, Amount] = {}
    """The number of pages, by their size in KiB."""
    socket: Amount = 0


class DeviceSpec(Value, frozen=True):
    """A child provider of a node, such as a GPU or a network function."""

    id: Uuid
    name: Name
    inventories: dict[str, Inventory]
    traits: tuple[str, ...] = ()
    parent: Uuid | None = None
    """A device listed earlier for the same node, or None if the parent is the node itself."""
    cell: Amount | None = None
    address: Text = ""


class PoolSpec(Value, frozen=True):
    """A shared provider. Pools of the same name are one provider, whichever node reports them."""

    name: Name
    inventories: dict[str, Inventory]
    traits: tuple[str, ...] = ()
    aggregates: tuple[Name, ...] = ()


class AggregateSpec(Value, frozen=True):
    name: Name
    zone: Name | None = None
    metadata: dict[Name, Text] = {}


class NodeFacts(Value, frozen=True):
    """A node's slowly changing properties, other than inventories and traits."""

    driver: Text = ""
    kinds: tuple[Kind, ...] = ()
    features: tuple[Feature, ...] = ()
    cells: tuple[Cell, ...] = ()
    capabilities: dict[Name, Scalar | tuple[Text, ...]] = {}
    """Free-form facts for filters; a key such as `cpu_info:arch` has its levels joined by colons."""
    maintenance: Text = ""
    """Why the driver wants no new work on the node, if it does not."""
    physical_functions: dict[Text, Text] | None = None
    """By the address of a virtual function, that of its physical one, where either is offered. None if not known."""
    narrows_shared_cpus: bool = False
    """The driver keeps a guest to the shared CPUs that its claim notes, so the rest of a set can still be used."""
    settings: tuple[Text, ...] = ()
    """The `Setting`s that the driver honours."""
    firmwares: tuple[Text, ...] = ()
    """The kinds of `Firmware` that its VMs can have. Empty if the driver does not say."""
    port_ranges: tuple[tuple[Amount, Amount], ...] = ()
    """The ports that containers may publish, as the first and the last of each run."""
    images: dict[Text, tuple[Text, ...]] | None = None
    """The node's images by name, each with the other names that find it. None if the driver does not list them."""
    pulls_images: bool = False
    """It fetches an image that it lacks."""


class NodeSpec(Value, frozen=True):
    id: Uuid
    name: Name
    inventories: dict[str, Inventory]
    traits: tuple[str, ...] = ()
    devices: tuple[DeviceSpec, ...] = ()
    pools: tuple[PoolSpec, ...] = ()
    """The pools that the node mounts and reports."""
    aggregates: tuple[Name, ...] = ()
    """The aggregates that it joins when it first registers."""
    facts: NodeFacts = NodeFacts()


class Seeds(Value, frozen=True):
    """Pools and aggregates to create where the ledger has none of that name."""

    pools: tuple[PoolSpec, ...] = ()
    aggregates: tuple[AggregateSpec, ...] = ()


def usual_kind(facts: NodeFacts) -> Kind:
    """What an instance on the node is, if its request did not say."""
    return facts.kinds[0] if facts.kinds and Kind.VM not in facts.kinds else Kind.VM


def cpu_count(amounts: Mapping[str, int]) -> int:
    """Shared and dedicated CPUs together."""
    return amounts.get(VCPU, 0) + amounts.get(PCPU, 0)
