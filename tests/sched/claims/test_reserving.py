"""What `select_destinations` decides, and what it says when it refuses."""

import pytest
from msgspec.structs import replace

from roost.common.errors import Conflict, NoValidHost
from roost.common.resources import Inventory
from roost.sched.fleet import nodes
from tests.rig.ledger import Ledger, new_id


def one_node(inventory):
    return Ledger({"nodes": [{"name": "A", "resources": {"VCPU": inventory}}]})


def refusal(ledger, resources, **fields):
    before = dict(ledger.cache.claims)
    with pytest.raises(NoValidHost) as caught:
        ledger.select(resources, **fields)
    assert ledger.cache.claims == before
    return caught.value


@pytest.mark.parametrize(
    ("inventory", "fits", "refused", "why"),
    [
        ({"total": 8, "reserved": 2, "allocation_ratio": 1.5, "max_unit": 16}, 9, 10, "is short of 1 VCPU"),
        ({"total": 8, "min_unit": 2}, 2, 1, "min_unit 2"),
        ({"total": 8, "max_unit": 4}, 4, 5, "max_unit 4"),
        ({"total": 8, "step_size": 2}, 4, 3, "step_size 2"),
    ],
)
def test_an_inventory_is_honoured(inventory, fits, refused, why):
    ledger = one_node(inventory)
    assert why in refusal(ledger, {"VCPU": refused}).message
    assert ledger.place({"VCPU": fits}).node_name == "A"


def test_a_refusal_counts_the_nodes_after_each_rule_and_names_the_nearest_miss():
    avx = ["HW_CPU_X86_AVX2"]
    ledger = Ledger(
        {
            "nodes": [
                {"name": "plain-{n}", "count": 3, "resources": {"VCPU": 8, "MEMORY_MB": 8192}},
                {"name": "small", "resources": {"VCPU": 1, "MEMORY_MB": 1024}, "traits": avx},
                {"name": "cn-12", "resources": {"VCPU": 8, "MEMORY_MB": 3584}, "traits": avx},
            ]
        }
    )
    error = refusal(ledger, {"VCPU": 2, "MEMORY_MB": 4096}, extra_specs={"trait:HW_CPU_X86_AVX2": "required"})
    left = {step["rule"]: step["left"] for step in error.explanation["steps"]}
    assert [left[rule] for rule in ("in service", "trait HW_CPU_X86_AVX2", "VCPU", "MEMORY_MB")] == [5, 2, 1, 0]
    assert "cn-12 is short of 512 MEMORY_MB" in error.message


def test_a_request_for_many_gets_all_or_none():
    ledger = one_node(8)
    assert refusal(ledger, {"VCPU": 3}, count=3).explanation["placed"] == 2
    assert ledger.cache.used == {}
    assert len(ledger.select({"VCPU": 2}, count=4)) == 4


@pytest.mark.parametrize("name", ["VCPU", "MEMORY_MB", "DISK_GB"])
def test_the_emptiest_node_wins_and_alternates_hold_nothing(name):
    even = {"VCPU": 10, "MEMORY_MB": 10, "DISK_GB": 10}
    sizes = {"third": 20, "first": 40, "last": 10, "second": 30}
    ledger = Ledger({"nodes": [{"name": node, "resources": even | {name: size}} for node, size in sizes.items()]})
    [answer] = ledger.select({"VCPU": 1})
    assert [selection.node_name for selection in answer] == ["first", "second", "third"]
    assert ledger.cache.used == {answer[0].node: {"VCPU": 1}}


def test_silent_and_disabled_nodes_get_no_work():
    ledger = one_node(8)
    nodes.disable(ledger.cache, "A", "new disks")
    assert "A is disabled: new disks" in refusal(ledger, {"VCPU": 1}).message
    nodes.enable(ledger.cache, "A")
    ledger.now += 179
    assert ledger.place({"VCPU": 1}).node_name == "A"
    ledger.now += 2
    assert "A has been silent for 181 s" in refusal(ledger, {"VCPU": 1}).message


def test_a_claim_id_stays_with_its_instance():
    ledger, claim = one_node(8), new_id()
    ledger.place({"VCPU": 1}, claims=[claim])
    with pytest.raises(Conflict, match=claim):
        ledger.place({"VCPU": 1}, claims=[claim])


def test_the_claims_of_one_instance_cost_the_larger_amount():
    ledger, instance = one_node(8), [new_id()]
    ledger.place({"VCPU": 4}, instances=instance)
    ledger.place({"VCPU": 6}, instances=instance)
    assert ledger.host("A").used("VCPU") == 6
    refusal(ledger, {"VCPU": 9}, instances=instance)
    assert ledger.host("A").used("VCPU") == 6


def test_a_copied_disk_needs_room_of_its_own():
    ledger, instance = Ledger({"nodes": [{"name": "A", "resources": {"DISK_GB": 100}}]}), [new_id()]
    old = ledger.place({"DISK_GB": 40}, instances=instance)
    refusal(ledger, {"DISK_GB": 61}, instances=instance, move={"copy_of": old.claim})
    ledger.place({"DISK_GB": 60}, instances=instance, move={"copy_of": old.claim})
    assert ledger.host("A").used("DISK_GB") == 100
    ledger.cache.remove(ledger.cache.claims[old.claim])
    ledger.place({"DISK_GB": 100}, instances=instance)
    assert ledger.host("A").used("DISK_GB") == 100


def test_a_change_that_adds_nothing_is_allowed_past_capacity():
    ledger, instance = one_node(8), [new_id()]
    ledger.place({"VCPU": 4}, instances=instance)
    ledger.place({"VCPU": 4})
    ledger.cache.put(replace(ledger.host("A").provider, inventories={"VCPU": Inventory(2)}))
    refusal(ledger, {"VCPU": 5}, instances=instance)
    assert ledger.place({"VCPU": 3}, instances=instance).node_name == "A"
    assert ledger.host("A").used("VCPU") == 8
