"""Draining, fencing, evacuating and removing nodes, through the command line and the running services."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from roost.cli.client.conductor import Api
from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.instances import Operation
from roost.common.resources import Kind
from roost.conductor.state.instance import Drop, MoveState
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.sched.fleet import catch_up
from roost.sched.rpc import plans
from roost.testing.cloud import wait_until
from tests.conductor.workflows.clouds import QUICK, SMALL, Gate, failing, nodes, on_pool, running
from tests.rig.ledger import new_id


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


@pytest.mark.long
def test_an_instance_shows_that_its_node_is_down_and_then_back(local_cloud):
    settings = QUICK | {"DEFAULT": {"report_interval": 0.2, "service_down_time": 3}}
    cloud = local_cloud(nodes(A=8), settings)
    wait_until(lambda: cloud.scheduler.get_node(Context(), "A").state == "up")
    cloud.build("web", SMALL)
    cloud.stop("agent")
    assert wait_until(lambda: (found := cloud.instance("web")).node_state == "down" and found).state == "active"
    cloud.start_agent(nodes(A=8))
    wait_until(lambda: cloud.instance("web").node_state == "up")


def test_one_plan_for_a_rack_strands_none_that_had_room_and_sends_none_into_the_rack(start, cli):
    cloud = start(nodes(A=32, B=32, C=6, D=4))
    cli(cloud, "aggregate", "create", "rack")
    cli(cloud, "aggregate", "add", "rack", "A", "B")
    for name, cpus in (("a4", 4), ("b3", 3), ("a3", 3)):
        cloud.build(name, {"VCPU": cpus}, force=[name[0].upper()])
    for flags in (["--dry-run"], []):
        ran = cli(cloud, "node", "drain", "--aggregate", "rack", *flags, "-f", "json")
        assert (ran.status, [(row["node"], row["destination"]) for row in ran.json]) == (
            0,
            [("A", "C"), ("A", "D"), ("B", "C")],
        )


def test_several_fenced_nodes_are_evacuated_by_one_plan(start, cli):
    cloud = start(nodes(C=6, D=4), lost=nodes(A=8, B=8))
    for name, cpus in (("a4", 4), ("b3", 3), ("a3", 3)):
        cloud.build(name, {"VCPU": cpus}, force=[name[0].upper()])
    cloud.stop("lost")
    cli(cloud, "node", "fence", "A")
    assert "B is not fenced" in cli(cloud, "node", "evacuate", "A", "B").err
    cli(cloud, "node", "fence", "B")
    assert cli(cloud, "node", "evacuate", "A", "B").status == 0
    assert (cloud.used("C"), cloud.used("D")) == ({"VCPU": 6}, {"VCPU": 4})


def test_an_affinity_group_over_a_rack_is_drained_as_one(start, cli):
    racks = {"A": "r1", "B": "r1", "C": "r2", "D": "r2"}
    fleet = [{"name": name, "resources": {"VCPU": 4}, "aggregates": [rack]} for name, rack in racks.items()]
    cloud = start({"nodes": fleet, "aggregates": [{"name": r, "metadata": {"rack": r}} for r in ("r1", "r2")]})
    cli(cloud, "group", "create", "g", "--policy", "affinity", "--domain", "rack")
    for name in "AB":
        cloud.build(name.lower(), {"VCPU": 4}, group="g", force=[name])
    assert cli(cloud, "node", "drain", "A", "B").status == 0
    assert {cloud.instance(name).node for name in "ab"} == {"C", "D"}


def test_a_drain_goes_on_without_the_planner(start, cli, monkeypatch):
    def solve(*_):
        raise Unavailable("the planner ended")

    cloud = start(nodes(A=12, B=8))
    for name in ("v1", "v2", "v3"):
        cloud.build(name, SMALL, force=["A"])
    monkeypatch.setattr(plans, "solve", solve)
    assert "1 of 3 instances cannot leave" in cli(cloud, "node", "drain", "A").err


def test_two_nodes_that_return_together_do_not_wait_for_each_other(start, monkeypatch):
    """x is to leave A once its drop on C is done, and y is leaving C for A."""
    monkeypatch.setattr(catch_up, "LONGEST_S", 0)
    cloud = start(a=nodes(A=8), c=nodes(C=8))
    for name in "xy":
        cloud.build(name, {"VCPU": 1}, force=["C"])
    store, context = InstanceStore(cloud.database, time.time), Context()
    cloud.conductor.migrate_instance(context, "x")
    cloud.settled("x")
    cloud.stop("a", "c")
    cloud.conductor.fence_node(context, "C")
    cloud.conductor.evacuate_node(context, "C")
    cloud.stop("conductor")
    x, y = (store.named([name], None)[0] for name in "xy")
    leaving = move.begin(x, Operation.EVACUATE, MoveState(x.placing, Kind.VM, running=True), "req", new_id())
    store.swap([(x, replace(leaving, drops=(Drop(replace(y.home, claim=new_id()), confirmed=True),)))])
    cloud.scheduler.fence_node(context, "A")
    with ThreadPoolExecutor(2) as pool:
        returns = [pool.submit(cloud.start_agent, nodes(**{name: 8}), name.lower()) for name in "AC"]
        wait_until(lambda: "fenced" not in cloud.scheduler.get_node_states(context).values())
        cloud.start_conductor()
        assert all(each.result() for each in returns)
    assert {cloud.settled(name).state for name in "xy"} == {"active"}


def test_a_drain_leaves_the_only_node_with_a_trait_to_the_instance_that_needs_it(start, cli):
    sizes = {"old": (16, 32768, ["CUSTOM_FAST"]), "fast": (8, 32768, ["CUSTOM_FAST"]), "plain": (8, 8192, [])}
    entries = [{"name": k, "resources": {"VCPU": c, "MEMORY_MB": m}, "traits": t} for k, (c, m, t) in sizes.items()]
    cloud = start({"nodes": entries})
    cloud.build("easy", {"VCPU": 8, "MEMORY_MB": 8192}, force=["old"])
    cloud.build("choosy", {"VCPU": 8, "MEMORY_MB": 4096}, force=["old"], extra_specs={"trait:CUSTOM_FAST": "required"})
    assert cli(cloud, "node", "drain", "old").status == 0
    assert [cloud.settled(name).node for name in ("easy", "choosy")] == ["plain", "fast"]
