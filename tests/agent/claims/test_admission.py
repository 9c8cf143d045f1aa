import pytest
from msgspec.structs import replace

from roost.agent.claims.admission import objection
from roost.common.claims import CellClaim, Claim
from roost.common.resources import Cell, DeviceSpec, Inventory, NodeFacts, NodeSpec
from tests.rig.ledger import new_id

NODE = NodeSpec(
    "node",
    "a",
    {
        "PCPU": Inventory(8),
        "VCPU": Inventory(4, allocation_ratio=1.5),
        "MEMORY_MB": Inventory(8192, allocation_ratio=2),
    },
    devices=(DeviceSpec("gpu", "a_gpu", {"PGPU": Inventory(1)}, address="0000:01:00.0"),),
    facts=NodeFacts(
        cells=(Cell(0, 4096, (8, 9), (0, 1, 2, 3), huge_pages={2048: 512}), Cell(1, 4096, (10, 11), (4, 5, 6, 7)))
    ),
)


def part(cell=0, memory_mb=512, pins=(), floating=0, **fields):
    return CellClaim(cell, memory_mb, tuple(range(len(pins) + floating)), dict(enumerate(pins)), **fields)


def claim(*cells, emulator=(), gpu=None):
    amounts = {
        "PCPU": sum(len(cell.pins) + len(cell.idle_cpus) for cell in cells) + len(emulator),
        "VCPU": sum(len(cell.vcpus) - len(cell.pins) for cell in cells),
        "MEMORY_MB": sum(cell.memory_mb for cell in cells),
    }
    allocations, devices = {"node": amounts} | ({"gpu": {"PGPU": 1}} if gpu else {}), {"gpu": gpu} if gpu else {}
    return Claim(new_id(), new_id(), "node", allocations, cells=cells, emulator_cpus=emulator, devices=devices)


HELD = [
    claim(part(0, 2048, pins=[0], idle_cpus=(1,)), part(1, floating=2), emulator=(4,), gpu="0000:01:00.0"),
    claim(part(0, 512, floating=1, page_size_kb=2048)),
]


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (claim(part(0, 1024, pins=[2, 3]), part(1, floating=1)), None),
        (claim(part(0, 3072, floating=2)), None),
        (claim(part(0, 512, floating=1, page_size_kb=2048)), None),
        (claim(part(pins=[0])), "CPU 0 belongs to another instance"),
        (claim(part(pins=[1])), "CPU 1 belongs to another instance"),
        (claim(part(1, pins=[4])), "CPU 4 belongs to another instance"),
        (claim(part(pins=[2]), emulator=(0,)), "CPU 0 belongs to another instance"),
        (claim(part(pins=[2]), emulator=(8,)), "CPU 8 is not a dedicated CPU of the node"),
        (claim(part(pins=[5])), "CPU 5 is not a dedicated CPU of NUMA cell 0"),
        (claim(part(pins=[2, 2])), "the claim has CPU 2 twice"),
        (claim(part(pins=[2]), emulator=(2,)), "the claim has CPU 2 twice"),
        (replace(claim(part(pins=[2])), allocations={}), "the claim has 1 dedicated CPUs and 0 PCPU"),
        (claim(part(2, floating=1)), "the node has no NUMA cell 2"),
        (claim(part(pins=[2]), part(pins=[3])), "two of the guest's NUMA cells are in one of the node's"),
        (claim(part(1, floating=2)), "NUMA cell 1 is short of 1 shared CPUs"),
        (claim(part(0, 1536, pins=[2])), "NUMA cell 0 is short of 512 MiB"),
        (claim(part(0, 4096, floating=1)), "NUMA cell 0 is short of 1024 MiB"),
        (claim(part(0, 514, page_size_kb=2048)), "NUMA cell 0 is short of 2 MiB in pages of 2048 KiB"),
        (claim(part(1, 2, page_size_kb=2048)), "NUMA cell 1 is short of 2 MiB in pages of 2048 KiB"),
        (claim(gpu="0000:01:00.0"), "the node is short of 1 PGPU"),
    ],
)
def test_the_agent_verifies_cells_pins_pages_and_devices(new, reason):
    assert objection(NODE, (), HELD, new) == reason


def test_a_device_that_has_changed_its_address_is_refused():
    assert objection(NODE, (), [], claim(gpu="0000:02:00.0")) == "the node has no such device at 0000:02:00.0"


def test_one_instances_claims_never_conflict():
    bigger = replace(claim(part(0, 3072, pins=[0, 1, 2]), gpu="0000:01:00.0"), instance=HELD[0].instance)
    assert objection(NODE, (), HELD, bigger) is None
    assert objection(NODE, (), [*HELD, bigger], claim(part(0, 1, pins=[3]))) == "NUMA cell 0 is short of 1 MiB"


def test_a_change_that_adds_nothing_passes_on_a_node_that_has_shrunk():
    shrunk = replace(NODE, facts=NodeFacts(cells=(Cell(0, 256, (8, 9)),)))
    same = replace(HELD[1], id=new_id())
    assert objection(shrunk, (), HELD, same) is None
    assert objection(shrunk, (), HELD, replace(same, instance=new_id()))
