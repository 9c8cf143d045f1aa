"""A group's hard policy over a domain guards aggregates whether or not the group is stored."""

import pytest
from msgspec.structs import replace

from roost.common import wire
from roost.common.errors import Conflict
from roost.common.reports import ClaimStatus, Usage
from roost.common.requests import Group
from roost.sched.claims import notes, reports
from roost.sched.fleet.change_guard import guard_placements
from tests.rig.ledger import Ledger, new_id

FLEET = {
    "nodes": [{"name": name, "resources": {"VCPU": 8}, "aggregates": [f"of-{name}"]} for name in "AB"],
    "aggregates": [{"name": f"of-{name}", "metadata": {"rack": name, "row": "1"}} for name in "AB"],
}


def relabel(ledger, **metadata):
    with guard_placements(ledger.cache, ledger.policy, [ledger.host("B").id]):
        ledger.cache.put(replace(ledger.cache.aggregate_named("of-B"), metadata=metadata))


def report(ledger, claim):
    reports.apply_usage(ledger.cache, Usage(claim.node, 1, 2, claim.id, ClaimStatus(claim)))


def test_a_deleted_group_still_keeps_two_racks_from_having_one_name(local_cloud, cli):
    cloud = local_cloud(FLEET)
    cli(cloud, "group", "create", "g", "--policy", "anti-affinity", "--domain", "rack")
    assert {cloud.build(name, {"VCPU": 1}, group="g").node for name in ("v1", "v2")} == {"A", "B"}
    assert cli(cloud, "group", "delete", "g").status == 0
    ran = cli(cloud, "aggregate", "set", "of-B", "--property", "rack=A")
    assert ran.status == 1 and "break the anti-affinity of the group" in ran.err
    cloud.delete("v2")
    assert cli(cloud, "aggregate", "set", "of-B", "--property", "rack=A").status == 0


@pytest.mark.parametrize("story", ["never stored", "old agent", "restored", "old claims"])
@pytest.mark.parametrize(("policy", "domain"), [("anti-affinity", "rack"), ("affinity", "row")])
def test_members_carry_the_policy(story, policy, domain):
    ledger, group = Ledger(FLEET), {"id": new_id(), "policy": policy, "domain": domain}
    claims = [ledger.place({"VCPU": 1}, group=group, force=[name]).decision for name in "AB"]
    if story in ("restored", "old claims"):
        ledger = Ledger(FLEET)
    for claim in claims if story != "never stored" else ():
        report(ledger, claim if story == "restored" else replace(claim, domain_rule=None))
    if story == "old claims":
        ledger.cache.put(stored := wire.parse(group, Group, "the group"))
        notes.delete_group(ledger.cache, stored)
    relabel(ledger, rack="C", row="1")
    with pytest.raises(Conflict, match=f"break the {policy} of the group {group['id']} over {domain}"):
        relabel(ledger, rack="A", row="2")
