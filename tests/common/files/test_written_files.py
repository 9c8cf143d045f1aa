"""Slips in hand-written files that their formats allow, and that would silently change the meaning."""

import pytest

from roost.agent.fleet_file import read_fleet
from roost.agent.resources.provider_config import OPTIONS, read_provider_config
from roost.common import config
from roost.common.errors import InvalidInput
from roost.common.files.yaml import read_yaml
from roost.common.messaging import OsloBus


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "file").write_text(text)
        return str(tmp_path / "file")

    return write


@pytest.mark.parametrize("word", ["007", "010", "0x10de", "1.10", "12:30", "2024-01-01", "no", "On", "101"])
def test_names_and_metadata_stay_as_they_are_written(written, word):
    fleet = read_fleet(written(f"nodes: []\naggregates:\n- name: {word}\n  metadata:\n    key: {word}\n"))
    [aggregate] = fleet.seeds.aggregates
    assert (aggregate.name, aggregate.metadata) == (word, {"key": word})


def test_an_amount_with_zeros_around_it_is_decimal(written):
    fleet = read_fleet(written("nodes: []\npools: [{name: p, resources: {DISK_GB: 010}, ratios: {DISK_GB: 1.50}}]"))
    assert fleet.seeds.pools[0].inventories["DISK_GB"].capacity == 15


@pytest.mark.parametrize(
    ("inventory", "complaint"),
    [
        ("{total: 1,000}", "line 5: .* a comma cuts off '000'"),
        ("{total: 10, allocation_ratio: 1,5}", "a comma cuts off '5'"),
        ("{total: 10, reserved:2}", "'reserved:2' needs a plain space"),
        ("{total: 10, reserved:\xa02}", "needs a plain space"),
    ],
)
def test_a_number_that_yaml_would_lose_is_an_error(written, inventory, complaint):
    head = "meta: {schema_version: 1.0}\nproviders:\n- identification: {name: a}\n  inventories:\n"
    conf = config.load([], [OPTIONS])
    conf.set_override(
        "provider_config_location", written(f"{head}    additional: {{CUSTOM_A: {inventory}}}"), "compute"
    )
    with pytest.raises(InvalidInput, match=complaint):
        read_provider_config(conf)


def test_a_counted_name_within_braces_is_told_to_take_quotes(written):
    with pytest.raises(InvalidInput, match="put that name in quotes"):
        read_fleet(written("nodes: [{name: cn-{n}, count: 2, resources: {VCPU: 1}}]"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[DEFAULT]\nhost = a\n  debug = true", r"\[DEFAULT\] host runs on into the lines below"),
        ("[database]\nconnection = sqlite:///a\n [scheduler]", "connection runs on"),
        ("[DEFAULT]\n  debug = true", "line 2: only a line that continues a value may be indented"),
        ("[DEFAULT]\ntransport_url = rabbit://roost:pa$hidden@127.0.0.1/roost", r"transport_url .* write \$\$"),
        ("[oslo_messaging_rabbit]\nssl = maybe", r"\[oslo_messaging_rabbit\] ssl is not valid"),
    ],
)
def test_a_slip_in_a_configuration_is_named(written, text, complaint):
    with pytest.raises(InvalidInput, match=complaint) as caught:
        OsloBus(config.load(["--config-file", written(text)]))
    assert "hidden" not in caught.value.message


@pytest.mark.parametrize("text", ["a: !!bool tru", "a: !!float ''", "a: !!int ''", "a: !!timestamp x"])
def test_yaml_with_a_tag_that_does_not_suit_its_value_is_refused(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InvalidInput, match="line 1: not valid YAML: the value does not suit its tag"):
        read_yaml(tmp_path / "a.yaml")
