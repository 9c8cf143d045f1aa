import codecs

import pytest

from roost.agent.fleet_file import parse_fleet, read_fleet
from roost.common.errors import InvalidInput, TooLarge
from roost.common.resources import Cell, NodeFacts
from tests.rig.ledger import configured

CLEAN = """\
nodes:
  - name: nfv-{n}
    count: 2
    resources: {PCPU: 4, VCPU: 4, MEMORY_MB: 8192}
    ratios: {VCPU: 1.5}
    traits: [CUSTOM_A, CUSTOM_B]
    kinds: [vm]
    aggregates: [rack-1]
    numa: {cells: 2, threads: 2, sockets: 1, huge_pages: {2MB: 1024}}
    devices:
      - {name: gpu, count: 2, resources: {PGPU: 1}}
      - {name: nic, cell: 1, resources: {SRIOV_NET_VF: 8}}
"""


@pytest.fixture
def nodes_of(tmp_path):
    conf = configured()

    def read(content):
        path = tmp_path / "fleet.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        fleet = read_fleet(path)
        return fleet.nodes({name: name for name in fleet.names}, NodeFacts(), conf)

    return read


def test_cpus_memory_pages_and_devices_are_split_over_cells(nodes_of):
    first, second = nodes_of(CLEAN)
    assert (first.name, second.name) == ("nfv-1", "nfv-2")
    assert first.facts.cells == (
        Cell(0, 4096, (2, 3), (0, 1), ((0, 1), (2, 3)), {2048: 512}, socket=0),
        Cell(1, 4096, (6, 7), (4, 5), ((4, 5), (6, 7)), {2048: 512}, socket=0),
    )
    assert {device.address: device.cell for device in first.devices} == {"gpu0": 0, "gpu1": 1, "nic0": 1}
    assert first.traits == ("CUSTOM_A", "CUSTOM_B", "HW_CPU_HYPERTHREADING")
    assert first.inventories["VCPU"].capacity == 6


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("count", "Count").replace("PCPU", "pcpu").replace("CUSTOM_A", "custom_a").replace("vm", "VM"),
        CLEAN.replace(": 2", ': "2"').replace("1.5", "'1.5'").replace("8192", "8192.0"),
        CLEAN.replace("[CUSTOM_A, CUSTOM_B]", "CUSTOM_A, CUSTOM_B,").replace("[rack-1]", "rack-1"),
        CLEAN.replace("2MB", "2048"),
        f"---\n\n{CLEAN}  -\npools:\n",
    ],
    ids=["windows", "utf-16", "case", "numbers as text", "lists as text", "page size in KiB", "empty entries"],
)
def test_a_file_as_people_save_it_gives_the_same_nodes(nodes_of, content):
    assert nodes_of(content) == nodes_of(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("threads", "thread", "did you mean threads?"),
        ("-{n}", "", "needs {n}"),
        ("PCPU: 4", "PCPU: 4, pcpu: 8", "'PCPU' stands twice"),
        ("PCPU: 4", "PCPU: 6", "do not split evenly"),
        ("PCPU: 4", "PCPU: 4.5", "PCPU of 'nfv-{n}'"),
        ("sockets: 1", "sockets: 3", "3 sockets"),
        ("2MB: 1024", "1Gb: 2", "'1Gb'"),
        ("2MB: 1024", "2MB: 2, 2048: 2", "each size once"),
        ("2MB: 1024", "1GB: 3", "do not split evenly"),
        ("2MB: 1024", "1GB: 10", "more memory in huge pages"),
        ("cell: 1", "cell: 2", "no NUMA cell 2"),
        ("{VCPU: 1.5}", "{DISK_GB: 1.5}", "none in resources"),
    ],
)
def test_a_fault_is_named_with_its_file(nodes_of, old, new, cause):
    with pytest.raises(InvalidInput) as caught:
        nodes_of(CLEAN.replace(old, new))
    assert "fleet.yaml" in caught.value.message and cause in caught.value.message


@pytest.mark.parametrize(
    "fields",
    [
        {"count": 10**9},
        {"resources": {"PCPU": 10**9}},
        {"count": 100_000, "devices": [{"name": "gpu", "count": 11, "resources": {"PGPU": 1}}]},
    ],
)
def test_a_fleet_past_a_limit_is_refused_before_it_is_built(fields):
    with pytest.raises(TooLarge):
        parse_fleet({"nodes": [{"name": "n{n}", "resources": {"VCPU": 1}} | fields]})
