"""Operations on instances, through the command line and the running services."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from roost.common.context import Context, Role
from roost.common.errors import Conflict, Forbidden
from roost.common.instances import Sizing
from roost.common.resources import Feature
from roost.testing.cloud import wait_until
from tests.conductor.workflows.clouds import SMALL, Gate, driver, failing, nodes, on_pool, running


def test_stop_and_start_keep_the_claim(start, cli):
    cloud = start(nodes(A=8))
    cloud.build("v1", SMALL)
    assert cli(cloud, "instance", "stop", "v1", "--wait", "-f", "json").json["state"] == "stopped"
    assert (running(cloud), cloud.used("A")) == ([False], SMALL)
    assert cli(cloud, "instance", "start", "v1", "--wait", "-f", "json").json["state"] == "active"
    assert running(cloud) == [True]


@pytest.mark.parametrize(("verdict", "cpus"), [("confirm", 6), ("revert", 4)])
def test_a_resize_in_place_needs_only_the_larger_shape(start, cli, disks, verdict, cpus):
    cloud = start(nodes(A=8))
    first = cloud.build("v1", SMALL).claim
    assert cli(cloud, "instance", "resize", "v1", "--vcpus", 6, "--wait", "-f", "json").json["state"] == "verify"
    assert cloud.used("A") == SMALL | {"VCPU": 6}
    after = cli(cloud, "instance", verdict, "v1", "--wait", "-f", "json").json
    assert (after["state"], after["resources"]) == ("active", SMALL | {"VCPU": cpus})
    assert (cloud.used("A"), running(cloud), disks()) == (after["resources"], [True], [first])
    assert not cloud.audit()


def test_a_resize_stays_where_it_fits_and_leaves_where_it_does_not(start, cli, disks):
    cloud = start(nodes(A=8, B=64))
    first = cloud.build("v1", SMALL, force=["A"]).claim
    for cpus, node in ((8, "A"), (9, "B")):
        assert cli(cloud, "instance", "resize", "v1", "--vcpus", cpus, "--wait", "-f", "json").json["node"] == node
        assert cli(cloud, "instance", "confirm", "v1", "--wait").status == 0
    assert (cloud.used("A"), disks()) == ({}, [first])


@pytest.mark.parametrize(
    ("words", "status", "why"),
    [
        (["resize", "v1", "--disk", 5], 2, "cannot shrink"),
        (["resize", "v1", "--vcpus", 4], 1, "that shape already"),
        (["resize", "v1", "--flavor", "huge"], 2, "no flavor"),
        (["resize", "v1", "--vcpus", 9, "--wait"], 1, "resize failed: no node"),
        (["migrate", "v1", "--wait"], 1, "migrate failed: no node"),
        (["migrate", "v1", "--node", "A"], 1, "on A already"),
        (["migrate", "v1", "--node", "Z"], 1, "no node 'Z'"),
        (["confirm", "v1"], 1, "no resize awaits"),
        (["revert", "v1"], 1, "no resize awaits"),
    ],
)
def test_what_cannot_work_says_why_and_holds_nothing(start, cli, words, status, why):
    cloud = start(nodes(A=8))
    cloud.build("v1", SMALL)
    ran = cli(cloud, "instance", *words)
    assert ran.status == status and why in ran.err
    assert (cloud.instance("v1").state, cloud.used("A"), running(cloud)) == ("active", SMALL, [True])


def test_what_a_driver_does_not_declare_is_refused(start, cli):
    cloud = start(nodes(A=8, B=8))
    cloud.build("v1", SMALL, force=["A"])
    specs = [replace(spec, facts=replace(spec.facts, features=(Feature.STOP,))) for spec in driver(cloud).nodes()]
    driver(cloud).nodes = lambda: specs
    wait_until(lambda: cloud.scheduler.get_node(Context(), "A").facts.features == (Feature.STOP,))
    for words in (["migrate", "v1"], ["migrate", "v1", "--live"], ["resize", "v1", "--vcpus", 2]):
        assert "driver of A cannot" in cli(cloud, "instance", *words).err
    assert "driver of A cannot" in cli(cloud, "node", "drain", "A").err
    assert (cloud.instance("v1").operation, cloud.used("B")) == ("create", {})


@pytest.mark.parametrize("flags", [[], ["--live"]])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_migration_between_agents_takes_the_disk_along(start, cli, disks, flags, pooled):
    cloud = start(a=on_pool("A") if pooled else nodes(A=8), b=on_pool("B") if pooled else nodes(B=8))
    first = cloud.build("v1", SMALL, force=["A"]).claim
    after = cli(cloud, "instance", "migrate", "v1", *flags, "--wait", "-f", "json").json
    assert (after["state"], after["node"], cloud.used("A")) == ("active", "B", {})
    assert (running(cloud, "a"), running(cloud, "b"), disks()) == ([], [True], [first])
    assert cli(cloud, "instance", "confirm", "v1").status == 0
    assert not cloud.audit()
    cloud.delete("v1")
    assert disks() == []


def test_a_stopped_instance_is_never_started_by_a_move(start, cli):
    cloud = start(nodes(A=8, B=8))
    cloud.build("v1", SMALL, force=["A"])
    cli(cloud, "instance", "stop", "v1", "--wait")
    assert "only move cold" in cli(cloud, "instance", "migrate", "v1", "--live").err
    for words in (["migrate", "v1"], ["resize", "v1", "--vcpus", 2], ["revert", "v1"]):
        assert cli(cloud, "instance", *words, "--wait").status == 0
        assert not any(running(cloud))
    assert (cloud.instance("v1").state, cloud.instance("v1").node) == ("stopped", "B")


@pytest.mark.parametrize(
    ("operation", "flags"),
    [*((name, []) for name in ("receive", "stop", "send", "create")), ("receive", ["--live"]), ("send", ["--live"])],
)
def test_a_failed_migration_is_rolled_back(start, cli, disks, operation, flags):
    cloud = start(nodes(A=8, B=8))
    first = cloud.build("v1", SMALL, force=["A"]).claim
    failing(cloud, operation)
    ran = cli(cloud, "instance", "migrate", "v1", *flags, "--wait", "-f", "json")
    assert ran.status == 1 and f"no {operation} today" in ran.err
    assert (ran.json["state"], ran.json["claim"], cloud.used("B")) == ("active", first, {})
    assert (running(cloud), disks()) == ([True], [first])


def test_a_revert_keeps_the_new_guest_if_the_former_is_gone(start, cli):
    cloud = start(nodes(A=8))
    cloud.build("v1", SMALL)
    [former] = driver(cloud).guests()
    cli(cloud, "instance", "resize", "v1", "--vcpus", 6, "--wait")
    driver(cloud).destroy(former.claim, keep_disks=True)
    ran = cli(cloud, "instance", "revert", "v1", "--wait", "-f", "json")
    assert (ran.status, ran.json["state"], running(cloud)) == (1, "verify", [True])


def test_a_rollback_does_not_revive_a_deleted_instance(start, disks):
    cloud = start(nodes(A=8, B=8))
    cloud.build("v1", SMALL, force=["A"])
    gate = Gate(cloud, "send", error="the link broke")
    cloud.conductor.migrate_instance(Context(), "v1")
    assert gate.reached.wait(60)
    cloud.conductor.delete_instance(Context(), "v1")
    gate.open.set()
    wait_until(lambda: not cloud.instance("v1"))
    assert (cloud.used("A"), cloud.used("B"), running(cloud), disks()) == ({}, {}, [], [])


def test_of_concurrent_operations_one_proceeds_and_a_repeat_is_no_second(start):
    cloud = start(nodes(A=8, B=8))
    cloud.build("v1", SMALL)
    gate = Gate(cloud, "receive")

    def resize(n):
        try:
            return cloud.conductor.resize_instance(Context(f"req-{n}"), "v1", Sizing(resources={"VCPU": 5})).request_id
        except Conflict as error:
            return error.message

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(resize, range(6)))
    [winner] = [answer for answer in answers if answer.startswith("req-")]
    assert answers.count(f"cannot resize 'v1': it is moving (resize, {winner})") == 5
    assert resize(winner.removeprefix("req-")) == winner
    gate.open.set()


def test_only_an_admin_names_nodes(start):
    cloud, member = start(nodes(A=8, B=8)), Context(role=Role.MEMBER)
    cloud.build("v1", SMALL, force=["A"])
    for method in ("drain_node", "fence_node", "evacuate_node", "enable_node", "remove_node"):
        with pytest.raises(Forbidden):
            getattr(cloud.conductor, method)(member, "A")
    with pytest.raises(Forbidden):
        cloud.conductor.migrate_instance(member, "v1", node="B")
    cloud.conductor.migrate_instance(member, "v1")
    assert cloud.settled("v1").node == "B"


def test_a_guest_that_dies_or_vanishes_shows(start):
    cloud = start(nodes(A=8))
    cloud.build("v1", SMALL)
    [guest] = driver(cloud).guests()
    for happen, state in (("stop", "stopped"), ("start", "active"), ("destroy", "error")):
        getattr(driver(cloud), happen)(guest.claim)
        wait_until(lambda state=state: cloud.instance("v1").state == state)
    assert (cloud.instance("v1").reason, cloud.used("A")) == ("the guest has vanished", SMALL)
    cloud.delete("v1")
    assert cloud.used("A") == {}


def test_a_refused_move_tells_of_another_node_and_a_resize_of_its_own_too(start, cli):
    cloud = start(nodes(A=8, B=3))
    for name in ("v1", "v2"):
        cloud.build(name, SMALL)
    assert cli(cloud, "instance", "migrate", "v1", "--wait").err.endswith("; nearest: B is short of 1 VCPU\n")
    resized = cli(cloud, "instance", "resize", "v1", "--vcpus", 6, "--wait")
    assert resized.err.endswith("; nearest: B is short of 3 VCPU; its own node A is short of 2 VCPU\n")
    cli(cloud, "node", "remove", "B")
    assert cli(cloud, "instance", "migrate", "v1", "--wait").err.endswith("A is the node that it would leave\n")


def test_a_disk_that_must_stay_where_it_is_says_so(start, cli):
    fleet = on_pool("A")
    fleet["nodes"] += nodes(B=2)["nodes"]
    cloud = start(fleet)
    cloud.build("pooled", SMALL)
    cloud.build("bare", {"VCPU": 3})
    assert cli(cloud, "instance", "resize", "pooled", "--vcpus", 2, "--wait").status == 0
    assert cli(cloud, "instance", "confirm", "pooled", "--wait").status == 0
    moved = cli(cloud, "instance", "migrate", "pooled", "--wait")
    assert moved.err.endswith("nearest: B cannot reach ceph, where its disk must stay\n")
    cloud.delete("pooled")
    grown = cli(cloud, "instance", "resize", "bare", "--disk", 4, "--wait")
    assert grown.err.endswith("its own node A is short of 4 DISK_GB of its own, where the disk must stay\n")


def test_a_disk_that_is_charged_to_the_node_and_to_a_pool_moves_with_the_pool(start, cli):
    fleet = on_pool("A", "B")
    fleet["nodes"][0]["resources"]["DISK_GB"] = 2
    cloud = start(fleet)
    cloud.build("v1", {"VCPU": 1}, extra_specs={"resources1:DISK_GB": 2, "resources2:DISK_GB": 5}, force=["A"])
    assert cloud.used("A") == {"VCPU": 1, "DISK_GB": 2}
    assert cli(cloud, "instance", "migrate", "v1", "--wait").status == 0
    assert (cloud.instance("v1").node, cloud.instance("v1").pool, cloud.audit()) == ("B", "ceph", [])


def test_same_host_does_not_strand_an_instance(local_cloud, cli):
    cloud = local_cloud(nodes(A=8, B=8, C=8), {"filter_scheduler": {"enabled_filters": "SameHostFilter"}})
    first = cloud.build("first", {"VCPU": 1}, force=["A"])
    named = cli(cloud, "instance", "create", "v1", "--vcpus", 1, "--hint", "same_host=first")
    assert (named.status, named.err) == (2, "roost: the hint same_host takes the ids of instances, not 'first'\n")
    assert cloud.build("v1", {"VCPU": 1}, hints={"same_host": [first.id]}).node == "A"

    def node_after(*words):
        return cli(cloud, "instance", *words, "--wait", "-f", "json").json["node"]

    assert node_after("migrate", "first", "--node", "C") == "C"
    assert node_after("resize", "v1", "--vcpus", 2) == node_after("confirm", "v1") == "A"
    assert node_after("migrate", "v1") == "C"
    cloud.delete("first")
    assert node_after("migrate", "v1") == "A"


def test_a_drop_that_fails_is_shown_until_it_succeeds(start, cli):
    cloud = start(nodes(A=8, B=8))
    cloud.build("web", SMALL, force=["A"])
    failing(cloud, "destroy")
    cloud.conductor.migrate_instance(Context(), "web")
    assert wait_until(lambda: cloud.instance("web").reason).startswith("cannot drop the claim on A yet: ")
    failing(cloud, None)
    moved = cloud.settled("web")
    assert (moved.state, moved.node, moved.reason) == ("active", "B", None)


def test_a_resize_that_fits_nowhere_names_its_only_node_once(start, cli):
    cloud = start(nodes(A=8))
    cloud.build("web", SMALL)
    refused = cli(cloud, "instance", "resize", "web", "--vcpus", 9, "--wait").err
    assert refused.endswith("); its own node A is short of 1 VCPU\n")
