import pytest

from roost.common.context import Context, Role
from roost.common.errors import Forbidden

FLEET = {
    "nodes": [
        {"name": "A", "resources": {"VCPU": 8}, "aggregates": ["rack-1"]},
        {"name": "B", "resources": {"VCPU": 8}, "aggregates": ["rack-2"]},
        {"name": "C", "resources": {"VCPU": 8}, "devices": [{"name": "gpu", "resources": {"PGPU": 1}}]},
    ],
    "aggregates": [
        {"name": "rack-1", "zone": "az1", "metadata": {"rack": "r1"}},
        {"name": "rack-2", "zone": "az2", "metadata": {"rack": "r2"}},
    ],
}


@pytest.fixture
def cloud(local_cloud):
    return local_cloud(FLEET)


@pytest.fixture
def aggregate(cloud, cli):
    return lambda *arguments: cli(cloud, "aggregate", *arguments)


def test_an_aggregate_is_created_filled_changed_and_deleted(cloud, aggregate):
    made = aggregate("create", "new", "--property", "availability_zone=az3", "--property", "ssd=true", "-f", "json")
    assert (made.json["zone"], made.json["metadata"]) == ("az3", {"ssd": "true"})
    assert aggregate("add", "new", "C", "C", "-f", "json").json["nodes"] == ["C"]
    assert cloud.build("v1", {"VCPU": 1}, zone="az3").node == "C"
    cloud.delete("v1")

    assert aggregate("set", "new", "--name", "newer", "--zone", "az4", "--property", "gpu=yes").status == 0
    assert cloud.scheduler.get_node(Context(), "C").zone == "az4"
    assert aggregate("create", "new", "-f", "json").json["id"] != made.json["id"]
    shown = aggregate("unset", made.json["id"], "--zone", "--property", "ssd", "-f", "json").json
    assert (shown["name"], shown["zone"], shown["metadata"]) == ("newer", None, {"gpu": "yes"})

    assert aggregate("delete", "newer").err == "roost: newer still has members; first remove C\n"
    assert aggregate("remove", "newer", "C").status == aggregate("delete", "newer").status == 0
    assert [line.split()[0] for line in aggregate("list").out.splitlines()] == ["NAME", "new", "rack-1", "rack-2"]


def test_bad_changes_name_their_cause_and_change_nothing(cloud, aggregate):
    aggregate("create", "all")
    aggregate("add", "all", "A", "B")
    before = aggregate("list", "-f", "json").json
    [gpu] = cloud.scheduler.get_node(Context(), "C").devices
    for arguments, status, words in [
        (["create", "rack-1"], 1, "exists"),
        (["create", "x", "--zone", "a:b"], 2, "no colon"),
        (["create", "x", "--zone", " "], 2, "not empty"),
        (["create", "x", "--zone", "a", "--property", "availability_zone=b"], 2, "but availability_zone is 'b'"),
        (["set", "all", "--property", "ram_weight_multiplier=nan"], 2, "must be a number"),
        (["set", "all", "--property", "max_instances_per_host="], 2, "must be a number"),
        (["set", "all", "--property", "max_instances_per_host=1,000"], 2, "must be a number"),
        (["set", "all", "--property", "trait:GOLD=required"], 2, "unknown trait"),
        (["set", "all", "--name", "rack-1"], 1, "exists"),
        (["set", "all"], 2, "give something"),
        (["set", "all", "--zone", "az1"], 1, "B would be in two zones: az1 (through all) and az2 (through rack-2)"),
        (["add", "rack-1", "C", "B"], 1, "B would be in two zones"),
        (["add", "rack-1", "C", "D"], 1, "no node or pool 'D'"),
        (["add", "rack-1", gpu.name], 2, "name its node, C"),
        (["remove", "rack-1", "A", "B"], 1, "B is not in rack-1"),
        (["unset", "rack-1", "--property", "rak"], 1, "did you mean rack?"),
        (["show", "rack1"], 1, "did you mean rack-1?"),
    ]:
        ran = aggregate(*arguments)
        assert (ran.status, words in ran.err) == (status, True), (arguments, ran.err)
    assert aggregate("list", "-f", "json").json == before


def test_zone_drifts(cloud, aggregate):
    v1 = cloud.build("v1", {"VCPU": 1}, zone="az1")
    cloud.build("anywhere", {"VCPU": 1}, force=["A"])
    for change in (["remove", "rack-1", "A"], ["set", "rack-1", "--zone", "az9"], ["unset", "rack-1", "--zone"]):
        ran = aggregate(*change)
        assert ran.status == 1
        assert ran.err.endswith(f"out of the zone az1, which was asked for; first move or delete v1 ({v1.id})\n")
        assert cloud.scheduler.get_node(Context(), "A").zone == "az1"

    aggregate("create", "also", "--zone", "az1")
    aggregate("add", "also", "A")
    assert aggregate("remove", "rack-1", "A").status == 0
    cloud.delete("v1")
    assert aggregate("remove", "also", "A").status == 0


def test_the_default_zone_does_not_drift_either(cloud, aggregate):
    assert cloud.build("v1", {"VCPU": 1}, zone="nova").node == "C"
    assert "take C out of the zone nova" in aggregate("add", "rack-1", "C").err


@pytest.mark.parametrize(("policy", "key"), [("anti-affinity", "rack"), ("affinity", "row")])
def test_a_change_may_not_break_a_group_over_its_domain(cloud, cli, aggregate, policy, key):
    for rack in ("rack-1", "rack-2"):
        aggregate("set", rack, "--property", "row=r1")
    cli(cloud, "group", "create", "g", "--policy", policy, "--domain", key)
    for node in "AB":
        assert cloud.build(f"on-{node}", {"VCPU": 1}, group="g", force=[node]).node == node

    ran = aggregate("set", "rack-2", "--property", "rack=r1", "--property", "row=r2")
    assert f"break the {policy} of the group g over {key}" in ran.err
    assert aggregate("set", "rack-2", "--property", "rack=r3").status == 0


def test_only_admins_see_or_change_aggregates_and_pools(cloud):
    for method, arguments in {
        "get_aggregates": {},
        "get_aggregate": {"aggregate": "rack-1"},
        "add_to_aggregate": {"aggregate": "rack-1", "members": ["C"]},
        "delete_aggregate": {"aggregate": "rack-1"},
        "get_pools": {},
        "get_pool": {"pool": "p"},
        "create_pool": {"pool": {"name": "p"}},
        "delete_pool": {"pool": "p"},
    }.items():
        with pytest.raises(Forbidden):
            cloud.scheduler.call(Context(role=Role.MEMBER), method, object, **arguments)


def test_a_key_that_nothing_reads_gets_a_warning_until_its_filter_is_on(cloud, aggregate):
    readers = {
        "filter_tenant_id_2=vision": "AggregateMultiTenancyIsolation",
        "instance_type=small": "AggregateTypeAffinityFilter",
        "max_instances_per_host=3": "AggregateNumInstancesFilter",
        "max_io_ops_per_host=3": "AggregateIoOpsFilter",
    }
    pairs = [*readers, "trait:CUSTOM_A=required", "rma_weight_multiplier=2", "ram_weight_multiplier=2", "ssd=true"]
    ran = aggregate("create", "kept", *(f"--property={pair}" for pair in pairs))
    causes = [*readers.values(), "enable_isolated_aggregate_filtering is off", "no weigher in use has that multiplier"]
    assert (ran.status, ran.err.count("\n")) == (0, len(causes))
    assert all(cause in ran.err for cause in causes)
    assert aggregate("list").err == ran.err

    filters, isolation = ",".join(readers.values()), {"enable_isolated_aggregate_filtering": True}
    cloud.reload("scheduler", {"filter_scheduler": {"enabled_filters": filters}, "scheduler": isolation})
    [warning] = aggregate("show", "kept", "-f", "json").json["ignored"]
    assert "rma_weight_multiplier" in warning
