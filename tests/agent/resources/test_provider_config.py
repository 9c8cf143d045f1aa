import re

import pytest

from roost.agent.resources.loading import OPTIONS, NodeExtensions
from roost.common.context import Context
from roost.common.errors import InvalidInput
from roost.common.names import derive_id
from roost.common.resources import DeviceSpec, Inventory, NodeSpec, PoolSpec
from roost.testing import wait_until
from tests.rig.ledger import configured
from tests.rig.needs import ROOT

EXAMPLE = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/resource-plugins.md").read_text(), re.DOTALL)[1]
CPUS = {"VCPU": Inventory(8)}
GPU = DeviceSpec(derive_id("gpu"), "cn-1_gpu", {"CUSTOM_GPU": Inventory(1)})
NODES = [
    NodeSpec(derive_id("1"), "cn-1", CPUS, devices=(GPU,), pools=(PoolSpec("ceph", {}),)),
    NodeSpec(derive_id("2"), "cn-2", CPUS),
]


def file(*providers, version="'1.0'"):
    return f"meta: {{schema_version: {version}}}\nproviders: [{', '.join(providers)}]"


def entry(who="uuid: $COMPUTE_NODE", inventories="", traits="CUSTOM_A"):
    parts = f"inventories: {{additional: [{inventories}]}}, traits: {{additional: [{traits}]}}"
    return f"{{identification: {{{who}}}, {parts}}}"


@pytest.fixture
def additions(tmp_path):
    def read(*texts, encoding="utf-8"):
        for number, text in enumerate(texts):
            (tmp_path / f"{number}.yaml").write_text(text, encoding=encoding)
        settings = {"compute": {"provider_config_location": tmp_path}, "agent": {"resource_plugins": ""}}
        found = NodeExtensions(configured(settings, OPTIONS))
        found.prepare(derive_id("machine"), NODES)
        return found

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (EXAMPLE, "utf-8"),
        (EXAMPLE.replace("\n", "\r\n"), "utf-8-sig"),
        (EXAMPLE, "utf-16"),
        (EXAMPLE.replace("'1.0'", "1.0").replace("$COMPUTE_NODE", "'$COMPUTE_NODE'"), "utf-8"),
        (EXAMPLE.replace("'1.0'", "'1.12'").replace("44", "'44'") + "  -\n", "utf-8"),
        (EXAMPLE.replace("name: cn-2", f"uuid: {NODES[1].id.upper()}"), "utf-8"),
        (EXAMPLE.lower(), "utf-8"),
        (EXAMPLE.upper().replace("CN-2", "cn-2"), "utf-8"),
    ],
    ids=range(8),
)
def test_forms_of_the_example(additions, text, encoding):
    one, two = additions(text, encoding=encoding).added_to(NODES)
    assert (one.inventories, one.traits) == (CPUS | {"CUSTOM_LLC": Inventory(22, 2, max_unit=11)}, ("CUSTOM_P_STATE",))
    assert (two.inventories, two.traits) == (CPUS | {"CUSTOM_LLC": Inventory(44)}, ())
    assert (one.devices, one.pools) == (NODES[0].devices, NODES[0].pools)


def test_every_file_counts_and_may_name_a_device_or_a_pool(additions):
    device = file(entry("name: cn-1_gpu", "CUSTOM_VRAM: {total: 4, max_unit: 100}"))
    one, two = additions(device, "# nothing yet", file(entry("name: ceph", traits="CUSTOM_SSD"))).added_to(NODES)
    assert one.devices[0].inventories["CUSTOM_VRAM"] == Inventory(4, max_unit=100)
    assert (one.traits, one.pools[0].traits, two) == ((), ("CUSTOM_SSD",), NODES[1])


def test_unchanged_nodes_are_not_made_again(additions):
    found = additions(EXAMPLE)
    assert found.added_to(list(NODES))[0] is found.added_to(list(NODES))[0]
    assert [node.inventories["CUSTOM_LLC"].total for node in found.added_to(NODES[1:])] == [44]


@pytest.mark.parametrize(
    ("texts", "complaint"),
    [
        (["providers: []"], "schema_version must be 1.0"),
        ([file(version="2.0")], "schema_version must be 1.0"),
        (["- a"], "must be a map"),
        (["meta: ["], "not valid YAML"),
        ([file(entry(""))], "either uuid or name"),
        ([file(entry("name: a, uuid: b"))], "either uuid or name"),
        ([file(entry("uuid: cn-1"))], "must be a UUID"),
        ([file(entry(traits="HW_CPU_X86_AVX"))], "not a custom trait"),
        ([file(entry(inventories="VCPU: {total: 1}"))], "not a custom resource class"),
        (
            [file(entry(inventories="CUSTOM_X: {total: -1}"))],
            "CUSTOM_X: expected a whole number of at least 0 at `total`",
        ),
        ([file(entry(inventories="CUSTOM_X: {totl: 1}"))], "did you mean total"),
        ([file(entry(inventories="CUSTOM_X: {total: 1, allocation_ratio: .nan}"))], "allocation_ratio"),
        ([file(entry(inventories="CUSTOM_X: {total: 1, reserved: 2}"))], "reserves more"),
        ([file(entry(inventories="{CUSTOM_X: , total: 1}"))], "indented further"),
        ([file(entry(inventories="CUSTOM_X: {total: 1}, CUSTOM_X: {total: 2}"))], "stands twice"),
        ([file(entry("name: cn-1_gpu", "CUSTOM_GPU: {total: 2}"))], "already has CUSTOM_GPU"),
        ([file(entry()), file(entry())], "already has an entry"),
        ([file(entry("name: cn-2"), entry(f"uuid: {NODES[1].id}"))], "by its name and by its UUID"),
    ],
)
def test_a_fault_names_its_file(additions, texts, complaint):
    with pytest.raises(InvalidInput, match=rf"{len(texts) - 1}\.yaml.*{complaint}"):
        additions(*texts)


def test_what_is_passed_over_is_warned_of(additions, tmp_path, caplog):
    (tmp_path / "more.yml").write_text(EXAMPLE)
    additions(EXAMPLE.replace("traits", "trait").replace("cn-2", "cn-9"), "")
    assert all(word in caplog.text for word in ("more.yml", "empty file", "did you mean traits", "provider=cn-9"))


def test_a_fleet_gains_and_loses_a_resource_on_reload(local_cloud, tmp_path):
    fleet = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]}
    cloud = local_cloud(fleet, {"compute": {"provider_config_location": tmp_path}})

    def reload(text, capacity):
        (tmp_path / "provider.yaml").write_text(text)
        cloud.reload("agent", fleet=fleet)
        wait_until(lambda: cloud.scheduler.get_node(Context(), "cn-2").capacity.get("CUSTOM_LLC", 0) == capacity)

    reload(EXAMPLE, 44)
    assert cloud.build("v1", {"VCPU": 1, "CUSTOM_LLC": 30}).node == "cn-2"
    with pytest.raises(InvalidInput, match=r"provider\.yaml"):
        reload("meta: [", 0)
    assert cloud.build("v2", {"VCPU": 1, "CUSTOM_LLC": 14}).node == "cn-2"
    reload(file(), 0)
    assert [cloud.build("v3", {"VCPU": 1, "CUSTOM_LLC": 1}).state, cloud.instance("v1").state] == ["error", "active"]
    assert cloud.audit() == []
