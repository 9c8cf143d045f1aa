"""Small, irregular nodes and guests from a seed. They are described here without the code that is under test."""

import random
from dataclasses import dataclass

from roost.common.claims import CellClaim, Claim
from roost.common.errors import NoValidHost
from roost.common.names import derive_id
from roost.common.reports import Applicant, ClaimStatus, Registration, Report, Snapshot
from roost.common.resources import Cell, DeviceSpec, Inventory, NodeFacts, NodeSpec
from roost.sched.claims import reports
from roost.sched.fleet import registration
from tests.rig.ledger import Ledger, new_id

GPU = "CUSTOM_PCI_10DE_20F1"
ALIAS = {"name": "gpu", "vendor_id": "10de", "product_id": "20f1"}
SETTINGS = {"pci": {"alias": str(ALIAS).replace("'", '"')}}
MB2, GB1 = 2048, 1048576


@dataclass
class Part:
    """One of a guest's cells."""

    pinned: int
    floating: int
    memory_mb: int


@dataclass
class Guest:
    parts: list[Part]
    threads: str | None
    emulator: bool
    pages: str | int | None
    gpus: int
    affinity: str

    @property
    def pinned(self):
        return sum(part.pinned for part in self.parts)

    @property
    def floating(self):
        return sum(part.floating for part in self.parts)

    @property
    def resources(self):
        return {"VCPU": self.pinned + self.floating, "MEMORY_MB": sum(part.memory_mb for part in self.parts)}

    @property
    def extra_specs(self):
        specs = {"hw:numa_nodes": len(self.parts), "hw:pci_numa_affinity_policy": self.affinity}
        first, mask = 0, []
        for index, part in enumerate(self.parts):
            mask += range(first, first + part.pinned)
            last = first + part.pinned + part.floating - 1
            specs |= {f"hw:numa_cpus.{index}": f"{first}-{last}", f"hw:numa_mem.{index}": part.memory_mb}
            first = last + 1
        mixed = self.pinned and self.floating
        specs |= {
            "hw:cpu_policy": "mixed" if mixed else self.pinned and "dedicated",
            "hw:cpu_dedicated_mask": mixed and ",".join(map(str, mask)),
            "hw:cpu_thread_policy": self.threads,
            "hw:emulator_threads_policy": self.emulator and "isolate",
            "hw:mem_page_size": self.pages,
            "pci_passthrough:alias": self.gpus and f"gpu:{self.gpus}",
        }
        return {key: str(value) for key, value in specs.items() if value}


def random_guest(chance):
    pins, floats = chance.choice([(True, False), (True, False), (False, True), (True, True)])
    pages = chance.choice([None, None, None, None, "small", "large", "any", MB2, GB1])
    parts = []
    for _ in range(chance.choice([1, 1, 1, 2, 2, 3])):
        pinned = chance.randint(0 if floats else 1, 3) if pins else 0
        floating = chance.randint(0 if pinned else 1, 2) if floats else 0
        parts.append(Part(pinned, floating, chance.choice([1024, 2048] if pages == GB1 else [512, 1024, 1025, 2048])))
        if pages == MB2:
            parts[-1].memory_mb &= ~1
    pinned = any(part.pinned for part in parts)
    return Guest(
        parts,
        threads=chance.choice([None, "prefer", "require", "isolate"]) if pinned else None,
        emulator=pinned and chance.random() < 0.3,
        pages=pages,
        gpus=chance.choice([0, 0, 0, 1, 2]),
        affinity=chance.choice(["required", "socket", "legacy", "preferred"]),
    )


def random_node(chance, name):
    """Its description, and the claims that it holds."""
    key, threads, cells = derive_id(name), chance.choice([1, 2, 2]), []
    for cell_id in sorted(chance.sample(range(5), chance.randint(1, 4))):
        cores = tuple(tuple(cell_id * 100 + 10 * t + core for t in range(threads)) for core in range(8 // threads))
        cpus = [cpu for core in cores for cpu in core]
        shared = chance.choice([0, 2, 2, 3])
        pages = {size: chance.choice([0, 1, 2]) * GB1 // size for size in (MB2, GB1) if chance.random() < 0.6}
        memory_mb = chance.choice([2048, 4096]) + sum(size * count for size, count in pages.items()) // 1024
        cells.append(Cell(cell_id, memory_mb, tuple(cpus[:shared]), tuple(cpus[shared:]), cores, pages, cell_id // 2))
    totals = {
        "VCPU": (sum(len(cell.shared_cpus) for cell in cells), chance.choice([1.0, 1.5])),
        "PCPU": (sum(len(cell.dedicated_cpus) for cell in cells), 1.0),
        "MEMORY_MB": (sum(cell.memory_mb for cell in cells), chance.choice([1.0, 1.0, 1.5])),
    }
    places = [chance.choice([None, *(cell.id for cell in cells)]) for _ in range(chance.randint(0, 4))]
    spec = NodeSpec(
        key,
        name,
        {name: Inventory(total, allocation_ratio=ratio) for name, (total, ratio) in totals.items() if total},
        devices=tuple(
            DeviceSpec(
                derive_id(name, str(n)), f"{name}_{n}", {GPU: Inventory(1)}, cell=cell, address=f"0000:0{n}:00.0"
            )
            for n, cell in enumerate(places)
        ),
        facts=NodeFacts(cells=tuple(cells)),
    )
    return spec, [_tenant(chance, spec, cell) for cell in cells if chance.random() < 0.7]


def _tenant(chance, spec, cell):
    """A claim whose pins lie anywhere, as they do once many guests have come and gone."""
    pins = dict(enumerate(chance.sample(cell.dedicated_cpus, chance.randint(0, 4))))
    floating = chance.randint(0, len(cell.shared_cpus))
    size = chance.choice([0, *(size for size, count in cell.huge_pages.items() if count)])
    amounts = {"PCPU": len(pins), "VCPU": floating, "MEMORY_MB": 1024}
    allocations = {spec.id: {name: amount for name, amount in amounts.items() if amount}}
    allocations |= {d.id: {GPU: 1} for d in spec.devices if d.cell == cell.id and chance.random() < 0.3}
    part = CellClaim(cell.id, 1024, tuple(range(len(pins) + floating)), pins, page_size_kb=size)
    return Claim(new_id(), new_id(), spec.id, allocations, cells=(part,))


def ledger_of(nodes, settings=SETTINGS):
    """`nodes` are pairs of a description and its claims."""
    ledger = Ledger({"nodes": []}, settings)
    applicants = tuple(Applicant(spec.id, spec.name) for spec, _ in nodes)
    registration.register_nodes(ledger.cache, Registration("agent", 60, applicants), ledger.now)
    for spec, claims in nodes:
        snapshot = Snapshot(spec, 1, 1, tuple(map(ClaimStatus, claims)))
        reports.apply_snapshot(ledger.cache, Report("agent", new_id(), 60, 0, ()), snapshot, ledger.now)
    return ledger


def trials(seed, node_count, guest_count):
    """For each node and guest: the node, its claims, the guest, and the claim that the scheduler makes, if any."""
    chance = random.Random(seed)
    nodes = [random_node(chance, f"n{n}") for n in range(node_count)]
    ledger = ledger_of(nodes)
    for guest in [random_guest(chance) for _ in range(guest_count)]:
        for spec, claims in nodes:
            with ledger.cache.trial():
                try:
                    claim = ledger.place(guest.resources, extra_specs=guest.extra_specs, force=[spec.id]).decision
                except NoValidHost:
                    claim = None
            yield spec, claims, guest, claim
