import pytest
from msgspec.structs import replace

from roost.common.errors import NoValidHost
from roost.common.resources import Inventory
from tests.rig.ledger import Ledger

DEDICATED = {"hw:cpu_policy": "dedicated"}
ONE_CELL = {"hw:numa_nodes": 1}


def one_node(resources, settings=None, ratios=None, **numa):
    node = {"name": "a", "resources": {"MEMORY_MB": 8192} | resources, "ratios": ratios, "numa": numa}
    return Ledger({"nodes": [node]}, settings)


def place(ledger, vcpus, specs, memory_mb=512, **fields):
    return ledger.place({"VCPU": vcpus, "MEMORY_MB": memory_mb}, extra_specs=specs, **fields).decision


def refusal(*arguments, **fields):
    with pytest.raises(NoValidHost) as caught:
        place(*arguments, **fields)
    return caught.value.explanation["nearest"][0]["reason"], caught.value.explanation["never_fits"]


def test_pins_fill_whole_cores_and_then_broken_ones():
    ledger = one_node({"PCPU": 8}, threads=2)
    assert [place(ledger, count, DEDICATED).pinned_cpus for count in (1, 2, 3, 2)] == [[0], [2, 3], [1, 4, 5], [6, 7]]


def test_isolate_keeps_siblings_empty_and_pays_for_them():
    ledger = one_node({"PCPU": 8}, threads=2)
    isolate = DEDICATED | {"hw:cpu_thread_policy": "isolate"}
    place(ledger, 1, DEDICATED)
    claim = place(ledger, 2, isolate)
    assert (claim.pinned_cpus, claim.cells[0].idle_cpus, claim.resources["PCPU"]) == ([2, 4], (3, 5), 4)
    assert refusal(ledger, 2, isolate) == ("has no NUMA cell with room for 2 whole cores", False)


def test_require_can_never_fit_without_threads():
    reason = refusal(one_node({"PCPU": 8}), 2, DEDICATED | {"hw:cpu_thread_policy": "require"})
    assert reason == ("has no NUMA cell with room for 2 dedicated CPUs on sibling threads", True)


def test_the_emulator_gets_a_cpu_of_its_own_in_the_first_cell():
    ledger = one_node({"PCPU": 8}, cells=2)
    specs = DEDICATED | {"hw:emulator_threads_policy": "isolate"}
    assert refusal(ledger, 4, specs) == (
        "has no NUMA cell with room for 4 dedicated CPUs and one for the emulator",
        True,
    )
    claim = place(ledger, 3, specs)
    assert (claim.pinned_cpus, claim.emulator_cpus, claim.resources["PCPU"]) == ([0, 1, 2], (3,), 4)


def test_each_cell_has_its_own_limit_of_shared_cpus():
    ledger = one_node({"VCPU": 8}, ratios={"VCPU": 2.0}, cells=2)
    assert refusal(ledger, 5, ONE_CELL) == ("has no NUMA cell with room for 5 shared CPUs", True)
    assert [place(ledger, 3, ONE_CELL).cells[0].cell for _ in range(4)] == [0, 1, 0, 1]
    assert refusal(ledger, 3, ONE_CELL) == ("has no NUMA cell with room for 3 shared CPUs", False)


def test_cells_can_be_packed():
    ledger = one_node({"PCPU": 8}, {"compute": {"packing_host_numa_cells_allocation_strategy": True}}, cells=2)
    assert [place(ledger, 2, DEDICATED).cells[0].cell for _ in range(3)] == [0, 0, 1]


def test_too_few_cells():
    assert refusal(Ledger({"nodes": [{"name": "a", "resources": {"VCPU": 4, "MEMORY_MB": 512}}]}), 2, ONE_CELL) == (
        "has no NUMA cells",
        True,
    )
    reason = refusal(one_node({"VCPU": 8}, cells=2), 4, {"hw:numa_nodes": 4})
    assert reason == ("has only 2 of the 4 NUMA cells that are needed", True)


def test_any_takes_the_largest_pages_that_are_left():
    ledger = one_node({"VCPU": 8}, huge_pages={"1GB": 1, "2MB": 512})
    sizes = [place(ledger, 1, {"hw:mem_page_size": "any"}, 1024).cells[0].page_size_kb for _ in range(3)]
    assert sizes == [1048576, 2048, 0]
    reason = refusal(ledger, 1, {"hw:mem_page_size": "large"}, 1024)
    assert reason == ("has no NUMA cell with room for 1024 MiB in huge pages", False)


def test_huge_pages_are_not_given_to_ordinary_guests():
    ledger = one_node({"VCPU": 8}, huge_pages={"1GB": 6})
    assert refusal(ledger, 1, {}, 3072) == ("is short of 1024 MEMORY_MB outside its huge pages", True)
    place(ledger, 1, {"hw:mem_page_size": "1GB"}, 4096)
    place(ledger, 1, {}, 2048)
    assert refusal(ledger, 1, {}, 512) == ("is short of 512 MEMORY_MB outside its huge pages", False)
    assert place(ledger, 1, {"hw:mem_page_size": "1GB"}, 2048).cells[0].page_size_kb == 1048576


def test_a_resize_in_place_keeps_its_cell_and_its_cpus():
    ledger = one_node({"PCPU": 8}, cells=2)
    neighbour = place(ledger, 4, DEDICATED)
    old = place(ledger, 3, DEDICATED, 3072)
    ledger.cache.remove(ledger.cache.claims[neighbour.id])
    new = place(ledger, 4, DEDICATED, 4096, instances=[old.instance], move={"stay": True})
    assert (old.pinned_cpus, new.pinned_cpus) == ([4, 5, 6], [4, 5, 6, 7])
    assert ledger.host("a").used("PCPU") == 4
    assert place(ledger, 4, DEDICATED, 4096).pinned_cpus == [0, 1, 2, 3]


def test_a_change_that_adds_nothing_is_allowed_in_a_cell_past_its_limit():
    ledger = one_node({"VCPU": 4}, ratios={"VCPU": 2.0}, cells=1)
    old, _ = place(ledger, 3, ONE_CELL), place(ledger, 4, ONE_CELL)
    node = ledger.host("a").provider
    ledger.cache.put(replace(node, inventories=node.inventories | {"VCPU": Inventory(4)}))
    resize = {"instances": [old.instance], "move": {"stay": True}}
    assert place(ledger, 2, ONE_CELL, **resize).cells[0].vcpus == (0, 1)
    with pytest.raises(NoValidHost):
        place(ledger, 4, ONE_CELL, **resize)


def test_sixty_four_uneven_cells_need_no_search():
    ledger = one_node({"PCPU": 256, "MEMORY_MB": 65536}, cells=64)
    specs = DEDICATED | {"hw:numa_nodes": 64}
    for cell in range(64):
        specs |= {f"hw:numa_cpus.{cell}": cell, f"hw:numa_mem.{cell}": 900 + cell}
    assert len({cell.cell for cell in place(ledger, 64, specs, sum(range(900, 964))).cells}) == 64
