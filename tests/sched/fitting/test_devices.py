import json

import pytest

from roost.common.errors import InvalidInput, NoValidHost
from tests.rig.ledger import Ledger

A100 = {"name": "a100", "vendor_id": "10de", "product_id": "20f1", "device_type": "type-PF"}
NIC = {"name": "nic", "resource_class": "fast-nic", "traits": "physnet1, !slow", "numa_policy": "preferred"}
GPU = {"name": "gpu", "resources": {"CUSTOM_PCI_10DE_20F1": 1}}
SMALL = {"VCPU": 1, "MEMORY_MB": 512}
DEDICATED = {"hw:cpu_policy": "dedicated"}


def node(name, *devices, **fields):
    return {"name": name, "resources": {"VCPU": 8, "PCPU": 8, "MEMORY_MB": 8192}, "devices": devices, **fields}


def ledger_of(*nodes, aliases=(A100, NIC)):
    texts = [alias if isinstance(alias, str) else json.dumps(alias) for alias in aliases]
    return Ledger({"nodes": nodes}, {"pci": {"alias": texts}})


def devices(ledger, specs, resources=SMALL):
    return sorted(ledger.place(resources, extra_specs=specs).decision.devices.values())


def refusal(ledger, specs, resources=SMALL):
    with pytest.raises(NoValidHost) as caught:
        ledger.place(resources, extra_specs=specs)
    explanation = caught.value.explanation
    assert "fit" not in [step["rule"] for step in explanation["steps"]], "a rule must spare the search"
    return explanation["nearest"][0]["reason"], explanation["never_fits"]


def test_aliases_stand_for_a_class_and_traits():
    nics = [
        {"name": name, "resources": {"CUSTOM_FAST_NIC": 4}, "traits": traits}
        for name, traits in [("bare", []), ("slow", ["CUSTOM_PHYSNET1", "CUSTOM_SLOW"]), ("good", ["CUSTOM_PHYSNET1"])]
    ]
    ledger = ledger_of(node("a", GPU | {"count": 2}, *nics))
    assert devices(ledger, {"pci_passthrough:alias": "nic:3, a100:2"}) == ["good0", "gpu0", "gpu1"]
    assert refusal(ledger, {"pci_passthrough:alias": "nic:2"}) == (
        "has devices for only 1 of 2 request groups of 1 CUSTOM_FAST_NIC (CUSTOM_PHYSNET1, no CUSTOM_SLOW)",
        False,
    )


@pytest.mark.parametrize(("wanted", "address"), [("yes", "mobile0"), (False, "gpu0")])
def test_an_alias_may_ask_for_a_device_that_can_migrate(wanted, address):
    mobile = GPU | {"name": "mobile", "traits": ["HW_PCI_LIVE_MIGRATABLE"]}
    ledger = ledger_of(node("a", GPU, mobile), aliases=[A100 | {"live_migratable": wanted}])
    assert devices(ledger, {"pci_passthrough:alias": "a100:1"}) == [address]
    assert "has no device" in refusal(ledger, {"pci_passthrough:alias": "a100:1"})[0]


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ([A100 | {"name": "a1000"}], "did you mean a1000?"),
        ([A100, A100 | {"product_id": "20f2"}], "several definitions"),
        ([{"name": "a100", "vendor_id": "10de"}], "both vendor_id and product_id"),
    ],
)
def test_an_alias_without_one_meaning_fails_only_its_users(aliases, cause):
    ledger = ledger_of(node("a", GPU), aliases=aliases)
    with pytest.raises(InvalidInput) as caught:
        devices(ledger, {"pci_passthrough:alias": "a100:1"})
    assert cause in caught.value.message
    assert ledger.place(SMALL).node_name == "a"


@pytest.mark.parametrize(
    ("alias", "cause"),
    [
        ("{name: a100}", "not valid JSON"),
        (A100 | {"vendorid": "10de"}, "did you mean vendor_id?"),
        (A100 | {"vendor_id": "nvda"}, "four hexadecimal digits"),
        (A100 | {"numa_policy": "near"}, "numa_policy"),
    ],
)
def test_a_malformed_alias_stops_start_up(alias, cause):
    with pytest.raises(InvalidInput) as caught:
        ledger_of(aliases=[alias])
    assert "[pci] alias" in caught.value.message and cause in caught.value.message


@pytest.mark.parametrize(
    ("policy", "sockets", "fits"),
    [(None, 1, False), ("required", 1, False), ("socket", 2, False), ("socket", 1, True), ("preferred", 2, True)],
)
def test_a_device_whose_cell_is_full(policy, sockets, fits):
    ledger = ledger_of(node("a", GPU | {"count": 2, "cell": 1}, numa={"cells": 2, "sockets": sockets}))
    specs = (
        DEDICATED | {"pci_passthrough:alias": "a100:1"} | ({"hw:pci_numa_affinity_policy": policy} if policy else {})
    )
    assert ledger.place({"VCPU": 4}, extra_specs=specs).decision.cells[0].cell == 1
    if fits:
        assert devices(ledger, specs) == ["gpu1"]
    else:
        assert refusal(ledger, specs) == (
            "has too few devices with 1 CUSTOM_PCI_10DE_20F1 free near the NUMA cells that have room",
            False,
        )


def test_a_guest_without_devices_keeps_away_from_their_cell():
    ledger = ledger_of(node("a", GPU | {"cell": 0}, numa={"cells": 2}))
    assert [ledger.place({"PCPU": 2}).decision.cells[0].cell for _ in range(3)] == [1, 1, 0]


def test_a_share_goes_to_the_fullest_device_that_has_room():
    ledger = ledger_of(node("a", {"name": "gpu", "count": 2, "resources": {"CUSTOM_GPU_MILLI": 1000}}))
    shares = [devices(ledger, {"resources:CUSTOM_GPU_MILLI": share}) for share in (500, 700, 200, 200)]
    assert shares == [["gpu0"], ["gpu1"], ["gpu1"], ["gpu0"]]
    assert refusal(ledger, {"resources:CUSTOM_GPU_MILLI": 400}) == (
        "has no device with 400 CUSTOM_GPU_MILLI free",
        False,
    )


def test_one_amount_is_never_split_over_devices():
    reason, never = refusal(ledger_of(node("a", GPU | {"count": 2})), {"resources:CUSTOM_PCI_10DE_20F1": 2})
    assert never and "a request group of its own" in reason


def test_the_node_with_the_fewest_free_devices_is_preferred():
    ledger = ledger_of(node("many", GPU | {"count": 4}), node("one", GPU), node("none"))
    assert ledger.place(SMALL, extra_specs={"pci_passthrough:alias": "a100:1"}).node_name == "one"
    assert ledger.place(SMALL).node_name == "none"
