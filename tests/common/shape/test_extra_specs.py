import pytest

from roost.common.errors import InvalidInput, TooLarge
from roost.common.shape import GuestCell, Need, Pages, Threads, parse_shape
from roost.common.shape.hardware import ignored_specs

FLAVOR = {"VCPU": 4, "MEMORY_MB": 4096}
DEDICATED = {"hw:cpu_policy": "dedicated"}
EMULATOR = {"hw:emulator_threads_policy": "isolate"}
UNEVEN = {
    "hw:numa_nodes": 2,
    "hw:numa_cpus.0": "0",
    "hw:numa_cpus.1": "1-3",
    "hw:numa_mem.0": 1024,
    "hw:numa_mem.1": 3072,
}


def complaint(specs, image=None, resources=FLAVOR):
    with pytest.raises(InvalidInput) as caught:
        parse_shape(resources, specs, image or {})
    return caught.value.message


@pytest.mark.parametrize("name", ["CUSTOM_BAREMETAL_HPC_SMALL", "baremetal.hpc-small"])
def test_zero_removes_a_resource_so_that_bare_metal_can_be_asked_for(name):
    specs = {f"resources:{name}": 1, "resources:VCPU": 0, "resources:MEMORY_MB": "0"}
    assert parse_shape(FLAVOR, specs).totals == {"CUSTOM_BAREMETAL_HPC_SMALL": 1}


def test_request_groups_have_their_own_amounts_and_traits():
    specs = {"resources1:VGPU": 1, "trait1:CUSTOM_A": "required", "resources_A1:VCPU": 2, "group_policy": "isolate"}
    shape = parse_shape(FLAVOR, specs)
    groups = {group.suffix: group for group in shape.groups}
    assert {key: group.resources for key, group in groups.items()} == {
        "": {"MEMORY_MB": 4096},
        "1": {"VGPU": 1},
        "_A1": {"VCPU": 2},
    }
    assert groups["1"].traits == Need((frozenset(["CUSTOM_A"]),))
    assert shape.isolate


def test_a_list_of_traits_requires_any_and_forbids_all():
    specs = {"trait:CUSTOM_A, CUSTOM_B": "required", "trait:CUSTOM_C,CUSTOM_D": "forbidden"}
    need = parse_shape(FLAVOR, specs, {"trait:CUSTOM_E": "required"}).groups[0].traits
    assert need.met_by({"CUSTOM_B", "CUSTOM_E"})
    for traits in ({"CUSTOM_E"}, {"CUSTOM_A"}, {"CUSTOM_A", "CUSTOM_E", "CUSTOM_D"}):
        assert not need.met_by(traits)


@pytest.mark.parametrize(
    ("text", "pages"),
    [
        ("small", Pages.SMALL),
        ("Large", Pages.LARGE),
        ("any", Pages.ANY),
        ("4KB", Pages.SMALL),
        *((text, 2048) for text in (2048, "2048", "2MB", "2M", "2 MiB")),
        *((text, 1048576) for text in ("1GB", "1GiB", "1G")),
    ],
)
def test_page_sizes(text, pages):
    assert parse_shape(FLAVOR, {"hw:mem_page_size": text}).numa.pages == pages


def test_other_namespaces_and_typed_values_pass_through_as_text():
    specs = {"quota:cpu_shares": 2048, "site:note": ">= abc", "hw:boot_menu": True, "ssd": False, "hw:pmu": "No"}
    shape = parse_shape(FLAVOR, specs)
    assert list(shape.specs.values()) == ["2048", ">= abc", "true", "false", "No"]
    assert (shape.totals, shape.numa) == (FLAVOR, None)


@pytest.mark.parametrize(
    "text",
    [
        *(f"{operator} 4.5" for operator in ("=", "==", "!=", ">=", "<=")),
        *(f"{operator} abc" for operator in ("s==", "s!=", "s<", "s<=", "s>", "s>=", "<in>", "<or>")),
        *("<all-in> aes mmx", "<or> a <or> b", "<range-in> [ 1 4 )", ">=5", "plain words", "ssd"),
    ],
)
def test_operators_are_accepted(text):
    assert parse_shape(FLAVOR, {"capabilities:a:b": text}).specs == {"capabilities:a:b": text}


@pytest.mark.parametrize("key", ["capabilities:a:b", "aggregate_instance_extra_specs:k", "k"])
@pytest.mark.parametrize("text", [">= abc", "=> 4", ">=", "== nan", "s==", "<or> a b", "<or> a <or>", "<range-in> 1 4"])
def test_a_malformed_operator_is_an_input_error(key, text):
    message = complaint({key: text})
    assert key in message and repr(text) in message


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *(("hw:numa_nodes", text) for text in ("0", "-1", "two", "1.5", "", "65", "3", "٢")),
        *(("hw:mem_page_size", text) for text in ("1Gb", "huge", "0", "3MB", "8GB")),
        *(("pci_passthrough:alias", text) for text in ("a", "a:x", "a:1 b", ":1", "a:-1")),
        ("hw:cpu_policy", "pinned"),
        ("hw:cpu_policy", "mixed"),
        ("hw:cpu_thread_policy", "isolate"),
        ("hw:emulator_threads_policy", "isolate"),
        ("hw:cpu_realtime", "yes"),
        ("hw:cpu_dedicated_mask", "1"),
        ("hw:cpu_dedicated_mask", "3-1"),
        ("hw:numa_cpus.0", "0-999999999"),
        ("hw:numa_mem.1", "1024"),
        ("hw:boot_menu", "maybe"),
        ("resources:VCPU", "-1"),
        ("resources:PCPU", "3"),
        ("trait:CUSTOM_A", "preferred"),
        ("group_policy", "apart"),
    ],
)
def test_a_bad_value_is_named_with_its_key(key, text):
    message = complaint({key: text})
    assert key in message and text in message


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("hw:cpu_polcy", "hw:cpu_policy"),
        ("HW:CPU_POLICY", "hw:cpu_policy"),
        ("hw:numa_node", "hw:numa_nodes"),
        ("hw:numa_cpus", "hw:numa_cpus.0"),
        ("hw:numa_mem.01", "hw:numa_mem.0"),
        ("hw:mem_pagesize", "hw:mem_page_size"),
        ("hw:mem-page-size", "hw:mem_page_size"),
        ("hw:cpu_threads_policy", "hw:cpu_thread_policy"),
        ("pci_passthrough:aliases", "pci_passthrough:alias"),
        ("resources:VCPUS", "VCPU"),
        ("resources:memory-mb", "MEMORY_MB"),
        ("trait:HW_CPU_X86_AVX22", "HW_CPU_X86_AVX2"),
    ],
)
def test_a_misspelt_key_names_its_nearest_match(key, meant):
    assert complaint({key: "1"}).endswith(f"did you mean {meant}?")


@pytest.mark.parametrize(
    ("key", "hint"),
    [
        ("hw:numa_mempolicy", ""),
        ("hw:cpu_model", ""),
        ("hw:vif_model", ""),
        ("hw:", ""),
        ("hw:boot_men", "; did you mean hw:boot_menu?"),
    ],
)
def test_another_unknown_key_changes_nothing_and_gets_a_warning(key, hint):
    shape, plain = parse_shape(FLAVOR, DEDICATED | {key: "strict"}), parse_shape(FLAVOR, DEDICATED)
    assert (shape.totals, shape.numa.cells) == (plain.totals, plain.numa.cells)
    assert ignored_specs(shape.specs) == [f"Roost ignores the unknown extra spec '{key}'{hint}"]


def test_unknown_keys_have_a_limit():
    assert "at most 16 unknown hw: keys" in complaint({f"hw:site{n}": "1" for n in range(17)})


@pytest.mark.parametrize(
    ("resources", "specs", "cpus", "pinned"),
    [
        ({"VCPU": 4}, DEDICATED, {"PCPU": 4}, (0, 1, 2, 3)),
        ({"VCPU": 2}, DEDICATED | EMULATOR, {"PCPU": 3}, (0, 1)),
        ({"PCPU": 2}, {}, {"PCPU": 2}, (0, 1)),
        ({"PCPU": 2}, DEDICATED | EMULATOR, {"PCPU": 3}, (0, 1)),
        ({"VCPU": 2}, {"resources:PCPU": 2}, {"PCPU": 2}, (0, 1)),
        ({"VCPU": 2}, {"resources1:PCPU": 2}, {"PCPU": 2}, (0, 1)),
        ({"VCPU": 2}, {"resources:PCPU": 3} | EMULATOR, {"PCPU": 3}, (0, 1)),
        ({"VCPU": 1, "PCPU": 2}, {}, {"VCPU": 1, "PCPU": 2}, (1, 2)),
        ({"VCPU": 4}, {"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "^0"}, {"VCPU": 1, "PCPU": 3}, (1, 2, 3)),
        (
            {"VCPU": 4},
            {"hw:cpu_policy": "mixed", "hw:cpu_realtime": True, "hw:cpu_realtime_mask": "0-2, ^1,"},
            {"VCPU": 2, "PCPU": 2},
            (0, 2),
        ),
    ],
)
def test_pinned_cpus_are_counted_as_pcpu(resources, specs, cpus, pinned):
    shape = parse_shape(resources, specs)
    assert (shape.totals, shape.numa.cells[0].pinned) == (cpus, pinned)


def test_uneven_cells():
    assert parse_shape(FLAVOR, UNEVEN).numa.cells == (GuestCell(1024, (0,), ()), GuestCell(3072, (1, 2, 3), ()))
    assert "each of the CPUs 0-3 once" in complaint(UNEVEN | {"hw:numa_cpus.0": "0-1"})
    assert "add up to the guest's 4096 MiB" in complaint(UNEVEN | {"hw:numa_mem.0": 512})
    assert "needs hw:numa_cpus.2" in complaint(UNEVEN | {"hw:numa_nodes": 3})


def test_an_image_fills_in_what_the_flavor_leaves_open():
    image = {"hw_cpu_policy": "dedicated", "hw_numa_nodes": 2, "hw_mem_page_size": "2MB", "hw_disk_bus": "scsi"}
    shape = parse_shape(FLAVOR, {"hw:cpu_thread_policy": "require", "hw:mem_page_size": "any"}, image)
    layout = shape.numa
    assert (shape.totals["PCPU"], len(layout.cells), layout.pages, layout.threads) == (4, 2, 2048, Threads.REQUIRE)
    assert parse_shape(FLAVOR, DEDICATED, {"hw_cpu_policy": "shared"}).totals["PCPU"] == 4


@pytest.mark.parametrize(
    ("specs", "key", "text"),
    [
        ({"hw:cpu_policy": "shared"}, "hw_cpu_policy", "dedicated"),
        ({"hw:numa_nodes": 1}, "hw_numa_nodes", "2"),
        ({}, "hw_numa_nodes", "two"),
        ({}, "hw_mem_page_size", "large"),
        ({"trait:CUSTOM_A": "forbidden"}, "trait:CUSTOM_A", "required"),
    ],
)
def test_an_image_cannot_overrule_the_flavor(specs, key, text):
    message = complaint(specs, {key: text})
    assert key in message and text in message


def test_security_features_and_persistent_memory_must_be_on_the_node():
    shape = parse_shape(FLAVOR, {"hw:mem_encryption": True, "hw:pmem": "4GB,4GB", "hw:tpm_version": 2.0})
    assert shape.totals == FLAVOR | {"MEM_ENCRYPTION_CONTEXT": 1, "CUSTOM_PMEM_NAMESPACE_4GB": 2}
    assert set().union(*shape.groups[0].traits.any_of) == {"COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_TIS"}


@pytest.mark.parametrize(
    ("resources", "specs"),
    [
        ({"VCPU": 2**31 - 1}, DEDICATED),
        (FLAVOR, {"pci_passthrough:alias": "a:999999999"}),
        (FLAVOR, {f"resources{n}:VGPU": 1 for n in range(65)}),
    ],
)
def test_a_shape_past_a_limit_is_refused(resources, specs):
    with pytest.raises(TooLarge):
        parse_shape(resources, specs)
