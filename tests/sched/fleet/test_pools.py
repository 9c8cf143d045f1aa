import pytest

from roost.common.aggregates import PoolSize
from roost.common.errors import Conflict
from roost.common.resources import Inventory, NodeSpec, PoolSpec
from roost.sched.fleet import pools, registration
from tests.rig.ledger import Ledger

NODES = [{"name": name, "resources": {"VCPU": 8}, "aggregates": ["rack"]} for name in "ABC"]


def pool(name, size):
    return {"name": name, "resources": {"DISK_GB": size}, "aggregates": ["rack"]}


def test_pool_counted_for_each_node(local_cloud, cli):
    cloud = local_cloud({"nodes": NODES, "pools": [pool("ceph", 1000)]})
    counted = cli(cloud, "capacity", "--vcpus", 1, "--disk", 400, "-f", "json").json
    assert (counted["fits"], counted["runs_out"]) == (2, "DISK_GB in pool ceph")

    built = [cloud.build(name, {"VCPU": 1, "DISK_GB": 400}) for name in ("v1", "v2", "v3")]
    assert [each.state for each in built] == ["active", "active", "error"]
    assert "short of 200 DISK_GB in pool ceph" in built[2].reason
    [row] = cli(cloud, "pool", "list", "-f", "json").json
    assert (row["name"], row["capacity"], row["used"], row["nodes"]) == ("ceph", {"DISK_GB": 1000}, {"DISK_GB": 800}, 3)


def test_two_pools(local_cloud, cli):
    cloud = local_cloud({"nodes": NODES[:1], "pools": [pool("P1", 150), pool("P2", 120)]})
    named = [cloud.build(name, {"VCPU": 1, "DISK_GB": 100}) for name in ("v1", "v2")]

    assert sorted(each.pool for each in named) == ["P1", "P2"]
    guests = cloud.services["agent"].agent.driver.guests()
    assert {guest.claim.instance: guest.claim.pool for guest in guests} == {each.id: each.pool for each in named}
    assert [row["used"] for row in cli(cloud, "pool", "list", "-f", "json").json] == [{"DISK_GB": 100}] * 2


def test_a_pool_is_created_resized_and_deleted_without_harm_to_instances(local_cloud, cli):
    cloud = local_cloud({"nodes": NODES})
    made = cli(cloud, "pool", "create", "nfs", "--disk", "1T", "--reserved", "DISK_GB=24", "--aggregate", "rack")
    assert "DISK_GB 0/1000" in made.out
    v1 = cloud.build("v1", {"VCPU": 1, "DISK_GB": 600})
    assert v1.pool == "nfs"

    for arguments, status, words in [
        (["pool", "resize", "nfs", "--disk", 600], 1, "instances hold 600 DISK_GB of nfs, which is more than 576"),
        (["pool", "resize", "nfs", "--disk", 10], 2, "24 DISK_GB cannot be reserved out of 10"),
        (["pool", "resize", "nfs", "--ratio", "DISK_GB=nan"], 2, "must be a number"),
        (["pool", "resize", "nfs", "--ratio", "VCPU=2"], 2, "nfs has no VCPU"),
        (["pool", "delete", "nfs"], 1, "instances hold 600 DISK_GB"),
        (["pool", "create", "A", "--disk", 1], 1, "taken by the node"),
        (["pool", "create", "x"], 2, "give the pool an amount"),
        (["pool", "create", "x", "--resource", "DISK=1"], 2, "did you mean DISK_GB?"),
        (["aggregate", "remove", "rack", "nfs"], 1, "off from the pool nfs, which it uses; first move or delete v1"),
        (["aggregate", "remove", "rack", v1.node], 1, f"cut {v1.node} off from the pool nfs"),
    ]:
        ran = cli(cloud, *arguments)
        assert (ran.status, words in ran.err) == (status, True), (arguments, ran.err)

    assert cli(cloud, "pool", "resize", "nfs", "--ratio", "DISK_GB=2").status == 0
    shown = cli(cloud, "pool", "show", "nfs", "-f", "json").json
    assert (shown["capacity"], shown["node_names"]) == ({"DISK_GB": 2000}, ["A", "B", "C"])
    cloud.delete("v1")
    assert cli(cloud, "pool", "delete", "nfs").status == 0
    assert cli(cloud, "pool", "list", "-f", "json").json == []


def test_what_an_agent_reports_of_a_pool_is_not_for_an_operator_to_change():
    ledger = Ledger({"nodes": NODES[:1]})
    cache, node = ledger.cache, ledger.host("A").id
    registration.describe_node(cache, NodeSpec(node, "A", {}, pools=(PoolSpec("nfs", {"DISK_GB": Inventory(10)}),)), 0)

    with pytest.raises(Conflict, match="an agent reports the DISK_GB of nfs"):
        pools.resize_pool(cache, "nfs", PoolSize({"DISK_GB": 20}), 0)
    with pytest.raises(Conflict, match="the agent of A reports nfs"):
        pools.delete_pool(cache, "nfs")

    registration.describe_node(cache, NodeSpec(node, "A", {}), 0)
    pools.delete_pool(cache, "nfs")
    assert not cache.pools
