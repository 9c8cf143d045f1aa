"""Operations on instances and nodes, through the command line and the running services."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from roost.agent.drivers.base import DriverError
from roost.cli.client.conductor import Api
from roost.common.context import Context, Role
from roost.common.errors import Conflict, Forbidden
from roost.common.instances import Sizing
from roost.common.resources import Feature
from roost.testing.cloud import Cloud, wait_until
from tests.rig.cache_check import check_cloud

QUICK = {"conductor": {"watch_interval": 0.05}, "agent": {"poll_interval": 0.05}}
SMALL = {"VCPU": 4, "DISK_GB": 10}


def nodes(**cpus):
    return {"nodes": [{"name": name, "resources": {"VCPU": n, "DISK_GB": 100}} for name, n in cpus.items()]}


def on_pool(*names):
    return {
        "nodes": [{"name": name, "resources": {"VCPU": 8}, "aggregates": ["rack"]} for name in names],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 10}, "aggregates": ["rack"]}],
    }


@pytest.fixture
def start(tmp_path):
    def start(fleet=None, database=None, **agents):
        settings = QUICK | {"simulated": {"pool_path": tmp_path / "pools"}}
        cloud = stack.enter_context(Cloud(tmp_path, fleet, settings, transport="local", database=database))
        stack.callback(check_cloud, cloud)
        for name, own in agents.items():
            cloud.start_agent(own, name)
        return cloud

    with ExitStack() as stack:
        yield start


@pytest.fixture
def disks(tmp_path):
    """What each disk holds: the id of the claim that it was first made for."""
    return lambda: sorted(path.read_text() for kind in ("disks", "pools") for path in tmp_path.glob(f"**/{kind}/*"))


def driver(cloud, agent="agent"):
    return cloud.services[agent].driver


def running(cloud, agent="agent"):
    return sorted(guest.running for guest in driver(cloud, agent).guests())


def failing(cloud, operation, agent="agent"):
    def before(name, claim):
        if name == operation:
            raise DriverError(f"no {name} today")

    driver(cloud, agent).before = before


class Gate:
    """Holds the driver at an operation until it is opened."""

    def __init__(self, cloud, operation, agent="agent", error=None):
        self.reached, self.open = threading.Event(), threading.Event()

        def before(name, claim):
            if name == operation:
                self.reached.set()
                assert self.open.wait(60)
                if error:
                    raise DriverError(error)

        driver(cloud, agent).before = before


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


def test_a_drain_moves_what_fits_and_its_dry_run_changes_nothing(start, cli):
    cloud = start(nodes(A=12, B=8))
    for name in ("v1", "v2", "v3"):
        cloud.build(name, SMALL, force=["A"])
    tried = cli(cloud, "node", "drain", "A", "--dry-run", "-f", "json")
    assert (tried.status, [row["destination"] for row in tried.json]) == (1, ["B", "B", None])
    assert (cloud.used("B"), cloud.scheduler.get_node(Context(), "A").state) == ({}, "up")
    ran = cli(cloud, "node", "drain", "A", "-f", "json")
    assert ran.status == 1 and "[3/3]" in ran.err and "1 of 3 instances cannot leave" in ran.err
    assert (cloud.used("A"), cloud.scheduler.get_node(Context(), "A").state) == (SMALL, "disabled")
    cloud.delete(next(row["name"] for row in ran.json if row["destination"]))
    assert "still has a claim" in cli(cloud, "node", "remove", "A").err
    assert cli(cloud, "node", "drain", "A").status == 0
    assert cli(cloud, "node", "remove", "A").status == 0
    assert [node.name for node in cloud.scheduler.get_nodes(Context())] == ["B"]


@pytest.mark.parametrize("words", [["drain"], ["fence", "evacuate"]])
def test_an_affinity_group_leaves_as_one(start, cli, words):
    cloud = start(nodes(A=16, B=7, C=7))
    cli(cloud, "group", "create", "g", "--policy", "affinity")
    for name, cpus in (("g1", 2), ("g2", 6)):
        cloud.build(name, {"VCPU": cpus}, group="g", force=["A"])
    assert [cli(cloud, "node", word, "A").status for word in words][-1] == 1
    assert (cloud.used("B"), cloud.used("C")) == ({}, {})
    [refusal] = Api(cloud.url, cloud.token).get("refusals")
    assert refusal["count"] == 2 and refusal["summary"].startswith("its group of 2 moves as one")
    metrics = cloud.services["scheduler"].core.loop.metrics.registry
    assert metrics.get_sample_value("roost_decision_seconds_count") == 3
    cloud.start_agent(nodes(D=8), "d")
    assert cli(cloud, "node", words[-1], "A").status == 0
    assert cloud.used("D") == {"VCPU": 8}


def test_parallel_evacuations_keep_a_group_apart(start, cli):
    cloud = start(nodes(C=32, D=8), lost=nodes(A=8, B=8))
    cloud.start_scheduler("second")
    cli(cloud, "group", "create", "g", "--policy", "anti-affinity")
    for name, node in (("g1", "A"), ("g2", "B")):
        cloud.build(name, SMALL, group="g", force=[node])
    cloud.stop("lost")
    for node in "AB":
        cloud.conductor.fence_node(Context(), node)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda node: cloud.conductor.evacuate_node(Context(), node), "AB"))
    assert sorted(cloud.settled(name).node for name in ("g1", "g2")) == ["C", "D"]


def test_a_failed_evacuation_leaves_the_only_copy(start, cli, disks):
    cloud = start(a=nodes(A=8), b=nodes(B=2))
    first = cloud.build("v1", SMALL).claim
    cloud.stop("a")
    assert "not fenced" in cli(cloud, "node", "evacuate", "A").err
    cli(cloud, "node", "fence", "A")
    assert cli(cloud, "node", "evacuate", "A").status == 1
    cloud.start_agent(nodes(A=8), "a")
    assert (cloud.instance("v1").claim, running(cloud, "a"), disks()) == (first, [True], [first])
    assert not cloud.audit()


def test_a_source_that_returns_waits_and_leaves_shared_disks_alone(start, cli, disks):
    cloud = start(a=on_pool("A"), b=on_pool("B"))
    first = cloud.build("v1", SMALL, force=["A"]).claim
    cloud.stop("a")
    cli(cloud, "node", "fence", "A")
    gate = Gate(cloud, "create", "b")
    cli(cloud, "node", "evacuate", "A", "--no-wait")
    assert gate.reached.wait(60)
    assert "being evacuated" in cli(cloud, "node", "enable", "A").err
    with ThreadPoolExecutor(1) as pool:
        returning = pool.submit(cloud.start_agent, on_pool("A"), "a")
        wait_until(lambda: cloud.scheduler.get_node(Context(), "A").state == "down")
        assert not returning.done()
        gate.open.set()
    wait_until(lambda: not cloud.used("A"))
    assert (cloud.settled("v1").node, running(cloud, "a"), running(cloud, "b"), disks()) == ("B", [], [True], [first])


@pytest.mark.parametrize("ending", ["returns", "removed"])
def test_what_is_left_on_a_fenced_node_holds_nothing_up(start, cli, disks, ending):
    cloud = start(a=on_pool("A"), b=on_pool("B", "C"))
    cloud.build("v1", SMALL, force=["A"])
    cloud.stop("a")
    cli(cloud, "node", "fence", "A")
    assert "still has v1" in cli(cloud, "node", "remove", "A").err
    assert cli(cloud, "node", "evacuate", "A").status == 0
    assert cli(cloud, "instance", "migrate", "v1", "--wait").status == 0
    assert cli(cloud, "instance", "delete", "v1", "--wait").status == 0
    assert (disks(), cloud.used("A"), cli(cloud, "instance", "list", "-f", "json").json) == ([], {"VCPU": 4}, [])
    assert cloud.build("v1", {"VCPU": 1}).state == "active"
    if ending == "returns":
        cloud.start_agent(on_pool("A"), "a")
    else:
        assert cli(cloud, "node", "remove", "A").status == 0
    wait_until(lambda: cli(cloud, "audit", "-f", "json").json["instances"] == 1)
    assert not cloud.audit()


def test_a_deleted_instance_that_left_a_claim_is_hidden_in_every_database(start, cli, database_url):
    cloud = start(database=database_url, a=nodes(A=8), b=nodes(B=8))
    cloud.build("v1", SMALL, force=["A"])
    cloud.stop("a")
    for words in (["node", "fence", "A"], ["node", "evacuate", "A"], ["instance", "delete", "v1", "--wait"]):
        assert cli(cloud, *words).status == 0
    assert cloud.conductor.get_instances(Context()) == []
    cli(cloud, "node", "remove", "A")
    wait_until(lambda: cli(cloud, "audit", "-f", "json").json["instances"] == 0)


def test_a_build_whose_node_is_fenced_goes_elsewhere(start, cli):
    cloud = start(a=nodes(A=64), b=nodes(B=8))
    cli(cloud, "node", "disable", "B")
    cloud.stop("a")
    cli(cloud, "instance", "create", "v1", "--vcpus", 4)
    wait_until(lambda: cloud.instance("v1").node == "A")
    cli(cloud, "node", "enable", "B")
    cli(cloud, "node", "fence", "A")
    assert (cloud.settled("v1").node, cloud.used("A")) == ("B", {"VCPU": 4})
    cloud.start_agent(nodes(A=64), "a")
    wait_until(lambda: not cloud.used("A"))


def test_deleting_or_giving_up_what_lives_on_a_fenced_node(start, cli):
    cloud = start(nodes(A=8))
    for name in ("v1", "v2"):
        cloud.build(name, SMALL)
    cloud.stop("agent")
    cli(cloud, "node", "fence", "A")
    assert "A is fenced" in cli(cloud, "instance", "stop", "v1").err
    ran = cli(cloud, "instance", "delete", "v1", "--wait")
    assert ran.status == 1 and "returns or is removed" in ran.err
    assert cli(cloud, "node", "remove", "A", "--force").status == 0
    wait_until(lambda: not cloud.instance("v1"))
    assert (cloud.instance("v2").state, cloud.instance("v2").reason) == ("error", "its node A was removed")
    cloud.delete("v2")


def test_enable_lifts_the_fence_of_a_node_whose_agent_never_stopped(start, cli):
    cloud = start(nodes(A=8, B=8))
    cloud.build("v1", SMALL, force=["A"])
    assert cli(cloud, "node", "fence", "A", "-f", "json").json["state"] == "fenced"
    assert cli(cloud, "node", "evacuate", "A").status == 0
    assert cli(cloud, "node", "enable", "A", "-f", "json").json["state"] == "up"
    assert cli(cloud, "instance", "migrate", "v1", "--wait", "-f", "json").json["node"] == "A"
    assert running(cloud) == [True] and not cloud.audit()


@pytest.mark.parametrize(("given", "kept"), [(None, "drained"), ("", ""), ("new fan", "new fan")])
def test_a_drain_keeps_the_reason_for_which_a_node_was_disabled(start, given, kept):
    cloud = start(nodes(A=8))
    if given is not None:
        cloud.scheduler.disable_node(Context(), "A", given)
    cloud.conductor.drain_node(Context(), "A")
    assert cloud.conductor.fence_node(Context(), "A").disabled == kept
    assert cloud.conductor.enable_node(Context(), "A").disabled is None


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


def test_a_failing_drop_is_no_longer_shown_once_its_node_is_fenced(start):
    cloud = start(a=nodes(A=8), b=nodes(B=8))
    cloud.build("web", SMALL, force=["A"])
    failing(cloud, "destroy", "a")
    cloud.conductor.migrate_instance(Context(), "web")
    wait_until(lambda: cloud.instance("web").reason)
    cloud.stop("a")
    cloud.conductor.fence_node(Context(), "A")
    moved = cloud.settled("web")
    assert (moved.state, moved.node, moved.reason) == ("active", "B", None)
