"""Turns the entries of a fleet file into what an agent would report of such machines."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace
from os_traits import HW_CPU_HYPERTHREADING
from oslo_config import cfg

from roost.agent.discovery.overcommit import configured_ratio
from roost.agent.fleet_file.architecture import with_architecture
from roost.agent.fleet_file.schema import DeviceEntry, NodeEntry, Numa, Offer, PoolEntry, normalised
from roost.common import wire
from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.names import MEMORY_MB, PCPU, VCPU, check_class, check_trait, derive_id
from roost.common.resources import Cell, DeviceSpec, Inventory, NodeFacts, NodeSpec
from roost.common.shape import Pages
from roost.common.shape.values import page_size

MAX_NUMA_CPUS = 4096


def names_of(entry: NodeEntry) -> Iterator[str]:
    if entry.names:
        return map(str, entry.names)
    return (str(entry.name).replace("{n}", str(n)) for n in range(1, entry.count + 1))


def device_names(device: DeviceEntry) -> list[str]:
    return [f"{device.name}{index}" for index in range(device.count)]


def traits_of(offer: Offer) -> tuple[str, ...]:
    return tuple(check_trait(trait.strip().upper()) for trait in offer.traits)


def inventories_of(offer: Offer, conf: cfg.ConfigOpts | None = None) -> dict[str, Inventory]:
    """An amount is a number, or a map with `total` and any of an inventory's other fields."""
    if stray := (offer.ratios.keys() | offer.reserved.keys()) - offer.resources.keys():
        raise InvalidInput(f"{quoted(offer.name)} has a ratio or a reserve for {min(stray)}, and none in resources")
    inventories = {}
    for name, amount in offer.resources.items():
        ratio = offer.ratios.get(name) or (configured_ratio(conf, name) if conf else None) or 1.0
        fields = normalised(amount, Inventory) if isinstance(amount, dict) else {"total": amount}
        fields = {"allocation_ratio": ratio, "reserved": offer.reserved.get(name, 0)} | fields
        inventory = wire.parse(fields, Inventory, f"{check_class(name)} of {quoted(offer.name)}")
        if inventory.reserved > inventory.total:
            raise InvalidInput(f"{quoted(offer.name)} reserves more {name} than it has")
        # As on a real host, however high the ratio, no guest gets more than there is.
        if inventory.allocation_ratio > 1 and "max_unit" not in fields and type(offer) is not PoolEntry:
            inventory = replace(inventory, max_unit=inventory.total)
        if inventory.total:
            inventories[name] = inventory
    return inventories


def cells_of(entry: NodeEntry) -> tuple[Cell, ...]:
    """CPUs are numbered cell by cell, dedicated ones first, with siblings next to each other."""
    inventories = inventories_of(entry)
    numa = entry.numa or (Numa() if PCPU in inventories else None)
    if numa is None:
        return ()
    dedicated, shared = (inventories[name].total if name in inventories else 0 for name in (PCPU, VCPU))
    if dedicated + shared > MAX_NUMA_CPUS:
        raise TooLarge(f"a node with NUMA cells may have at most {MAX_NUMA_CPUS} CPUs")
    if dedicated % (numa.cells * numa.threads) or shared % (numa.cells * numa.threads):
        parts = f"{numa.cells} cells of cores with {numa.threads} threads"
        raise InvalidInput(f"the CPUs of {quoted(entry.name)} do not split evenly into {parts}")
    sockets = numa.sockets or numa.cells
    if numa.cells % sockets:
        raise InvalidInput(f"the {numa.cells} cells of {quoted(entry.name)} do not split evenly into {sockets} sockets")
    memory = inventories.get(MEMORY_MB, Inventory(0))
    memory_mb = (memory.total - memory.reserved) // numa.cells
    pages = _pages_of_a_cell(entry, numa, memory_mb)
    size, pinnable = (dedicated + shared) // numa.cells, dedicated // numa.cells
    cells = []
    for index in range(numa.cells):
        cpus = tuple(range(index * size, (index + 1) * size))
        cores = tuple(cpus[start : start + numa.threads] for start in range(0, size, numa.threads))
        socket = index * sockets // numa.cells
        cells.append(Cell(index, memory_mb, cpus[pinnable:], cpus[:pinnable], cores, pages, socket))
    return tuple(cells)


def _pages_of_a_cell(entry: NodeEntry, numa: Numa, memory_mb: int) -> dict[int, int]:
    pages: dict[int, int] = {}
    for text, count in numa.huge_pages.items():
        try:
            size_kb = page_size("huge_pages", text)
        except InvalidInput:
            size_kb = Pages.SMALL
        if not isinstance(size_kb, int) or size_kb in pages:
            raise InvalidInput(f"huge_pages takes each size once, such as 2MB or 1GB, and not {quoted(text)}")
        if count % numa.cells:
            raise InvalidInput(f"the {text} pages of {quoted(entry.name)} do not split evenly into {numa.cells} cells")
        pages[size_kb] = count // numa.cells
    if sum(size_kb * count for size_kb, count in pages.items()) > memory_mb * 1024:
        raise InvalidInput(f"{quoted(entry.name)} has more memory in huge pages than its {MEMORY_MB}")
    return pages


def specs_of(entry: NodeEntry, ids: Mapping[str, str], facts: NodeFacts, conf: cfg.ConfigOpts) -> Iterator[NodeSpec]:
    cells = cells_of(entry)
    kinds = entry.kinds or facts.kinds
    facts = replace(facts, cells=cells, kinds=kinds, capabilities=with_architecture(entry.capabilities, kinds))
    features = facts.features if entry.features is None else entry.features
    images = None if entry.images is None else dict.fromkeys(map(str, entry.images), ())
    facts = replace(facts, narrows_shared_cpus=bool(cells), features=features, images=images)
    inventories, traits = inventories_of(entry, conf), traits_of(entry)
    if entry.numa and entry.numa.threads > 1 and HW_CPU_HYPERTHREADING not in traits:
        traits += (HW_CPU_HYPERTHREADING,)
    aggregates = tuple(map(str, entry.aggregates))
    devices = [
        (label, inventories_of(device), traits_of(device), _cell_of(device, index, len(cells)))
        for device in entry.devices
        for index, label in enumerate(device_names(device))
    ]
    for name in names_of(entry):
        children = tuple(
            DeviceSpec(derive_id(ids[name], label), f"{name}_{label}", offered, device_traits, cell=cell, address=label)
            for label, offered, device_traits, cell in devices
        )
        yield NodeSpec(ids[name], name, inventories, traits, children, aggregates=aggregates, facts=facts)


def _cell_of(device: DeviceEntry, index: int, cells: int) -> int | None:
    """Devices that name no cell are spread over them all."""
    return index * cells // device.count if cells and device.cell is None else device.cell
