"""Hard and soft server-group policies, over nodes and over failure domains."""

import pytest
from msgspec.structs import replace

from roost.common.claims import ClaimState, Power
from roost.common.errors import NoValidHost
from tests.rig.ledger import Ledger, new_id

ONE = {"VCPU": 1}


def ledger_of(settings=None, **cpus):
    return Ledger({"nodes": [{"name": name, "resources": {"VCPU": n}} for name, n in cpus.items()]}, settings)


def racks():
    nodes = [{"name": f"{r}{{n}}", "count": 2, "resources": {"VCPU": 8}, "aggregates": [r]} for r in "ab"]
    aggregates = [{"name": r, "metadata": {"rack": r}} for r in "ab"]
    return Ledger({"nodes": [*nodes, {"name": "loose", "resources": {"VCPU": 4}}], "aggregates": aggregates})


def group(policy, **fields):
    return {"id": new_id(), "policy": policy, **fields}


def names(answers):
    return sorted(answer[0].node_name for answer in answers)


def members(ledger, together, count, node):
    return [answer[0].decision.instance for answer in ledger.select(ONE, count, group=together, force=[node])]


@pytest.mark.parametrize("settings", [None, {"filter_scheduler": {"enabled_filters": "ComputeFilter"}}])
def test_batch_does_not_break_its_group(settings):
    ledger = ledger_of(settings, a=64, b=8)
    assert names(ledger.select(ONE, 2, group=group("anti-affinity"))) == ["a", "b"]
    before = dict(ledger.cache.claims)
    with pytest.raises(NoValidHost, match=r"room for only 2 .* already has 1 of the anti-affinity group"):
        ledger.select(ONE, 3, group=group("anti-affinity"))
    assert ledger.cache.claims == before


def test_max_server_per_host_counts_instances_and_not_claims():
    ledger, apart = ledger_of(a=64), group("anti-affinity", max_server_per_host=2)
    [first] = members(ledger, apart, 1, "a")
    ledger.place({"VCPU": 2}, instances=[first], group=apart, move={"stay": True})
    ledger.place(ONE, group=apart)
    with pytest.raises(NoValidHost, match="already has 2"):
        ledger.place(ONE, group=apart)


def test_a_moving_member_keeps_others_from_both_of_its_nodes():
    ledger, apart = ledger_of(a=8, b=8), group("anti-affinity")
    ledger.place(ONE, instances=members(ledger, apart, 1, "a"), group=apart, avoid=["a"], move={})
    with pytest.raises(NoValidHost):
        ledger.place(ONE, group=apart)


def test_affinity_stays_on_a_full_node():
    ledger, together = ledger_of(a=2, b=64), group("affinity", name="web")
    members(ledger, together, 2, "a")
    with pytest.raises(NoValidHost, match="affinity 0"):
        ledger.place(ONE, group=together)


def test_an_affinity_batch_starts_where_all_of_it_fits():
    ledger = ledger_of({"filter_scheduler": {"cpu_weight_multiplier": -1}}, a=2, b=4)
    assert names(ledger.select(ONE, 3, group=group("affinity"))) == ["b"] * 3


def test_a_member_moves_only_with_its_companions_and_they_follow_it():
    ledger, together = ledger_of(a=8, b=4, c=4), group("affinity")
    first, second = members(ledger, together, 2, "a")
    with pytest.raises(NoValidHost):
        ledger.place(ONE, instances=[first], group=together, avoid=["a"], move={})
    went = ledger.place(ONE, instances=[first], group=together, avoid=["a"], move={"companions": [second]})
    with pytest.raises(NoValidHost, match="affinity 0"):
        ledger.place(ONE, group=together)
    [answer] = ledger.select(ONE, instances=[second], group=together, move={"companions": [first]})
    assert [each.node for each in answer] == [went.node]


def test_a_group_moves_only_to_a_node_that_holds_all_of_it():
    ledger, together = ledger_of({"filter_scheduler": {"cpu_weight_multiplier": -1}}, a=8, b=2, c=3), group("affinity")
    first, *rest = members(ledger, together, 3, "a")
    assert ledger.place(ONE, instances=[first], group=together, avoid=["a"], move={"companions": rest}).node_name == "c"


def test_a_group_takes_members_again_once_its_evacuation_is_done():
    ledger, together = ledger_of(a=8, b=8, c=4), group("affinity")
    cache, source = ledger.cache, ledger.host("a").id
    instances = members(ledger, together, 1, "a")
    cache.put(replace(cache.nodes[source], fenced=True))
    new = ledger.place(ONE, instances=instances, group=together, move={"fenced": source})
    with pytest.raises(NoValidHost):
        ledger.place(ONE, group=together)
    cache.put(replace(cache.claims[new.claim], state=ClaimState.CLAIMED, power=Power.RUNNING))
    assert ledger.place(ONE, group=together).node_name == "b"


def test_anti_affinity_over_racks():
    ledger, apart = racks(), group("anti-affinity", domain="rack")
    assert [name[0] for name in names(ledger.select(ONE, 2, group=apart))] == ["a", "b"]
    with pytest.raises(NoValidHost, match="has a rack 4 > anti-affinity 0"):
        ledger.place(ONE, group=apart)


def test_affinity_over_racks():
    placed = names(racks().select({"VCPU": 8}, 2, group=group("affinity", domain="rack")))
    assert placed in (["a1", "a2"], ["b1", "b2"])


def test_soft_policies_prefer_and_never_refuse():
    assert names(ledger_of(a=3, b=3).select(ONE, 4, group=group("soft-affinity"))) in (list("aaab"), list("abbb"))
    assert names(ledger_of(a=64, b=8).select(ONE, 4, group=group("soft-anti-affinity"))) == list("aabb")
