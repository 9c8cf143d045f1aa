"""A request or a setting that is valid, however extreme, harms no other."""

import json

import pytest

from roost.common.errors import TooLarge
from roost.common.reports import MAX_NODES_PER_MESSAGE
from roost.common.requests import MAX_KEYS
from tests.rig.ledger import Ledger

BROKERS_LIMIT = 16 * 2**20
FLEET = {"nodes": [{"name": "n{n}", "count": 3, "resources": {"VCPU": 8, "MEMORY_MB": 8, "DISK_GB": 8}}]}


def test_free_form_specs_do_not_push_the_other_columns_out():
    ledger, computed = Ledger(FLEET), []
    for _ in range(2):
        ledger.cache.hosts.column("probe", lambda host: computed.append(host.name) or 0)
        ledger.place({"VCPU": 1}, extra_specs={f"note{n}": "x" for n in range(MAX_KEYS)})
    assert sorted(computed) == ["n1", "n2", "n3"]


@pytest.mark.parametrize(
    ("key", "value"), [("trait:CUSTOM_{}", "forbidden"), ("resources:CUSTOM_{}", 1), ("capabilities:c{}", "x")]
)
def test_a_shape_with_too_many_conditions_is_refused_before_any_node_is_looked_at(key, value):
    with pytest.raises(TooLarge, match="at most 100 resource classes, traits and capabilities"):
        Ledger(FLEET).place({"VCPU": 1}, extra_specs={key.format(n): value for n in range(100)})


def test_large_image_properties_do_not_make_a_report_too_large_for_the_broker():
    properties = {f"{n:🙂<255}": "🙂" * 255 for n in range(MAX_KEYS - 1)} | {"os_distro": "debian"}
    claim = Ledger(FLEET).place({"VCPU": 1}, image_properties=properties).decision
    assert claim.image_properties["os_distro"] == "debian"
    assert len(json.dumps(claim.image_properties)) * MAX_NODES_PER_MESSAGE < BROKERS_LIMIT / 2


@pytest.mark.parametrize("multiplier", ["1e308", "-1e308"])
def test_a_huge_multiplier_in_an_aggregate_hides_no_node(multiplier):
    metadata = {f"{name}_weight_multiplier": multiplier for name in ("ram", "cpu", "disk")}
    nodes = [FLEET["nodes"][0] | {"aggregates": ["a"]}]
    ledger = Ledger({"nodes": nodes, "aggregates": [{"name": "a", "metadata": metadata}]})
    assert sorted(each.node_name for each in ledger.select({"VCPU": 1})[0]) == ["n1", "n2", "n3"]
