"""Applying plans on a running cloud: order, limits, skipped moves, cancelling, held room and a conductor's death."""

import threading

import pytest

from roost.common.context import Context
from roost.common.errors import Conflict
from roost.common.instances import Build
from roost.common.planning.plans import Goal, PlanRequest
from roost.conductor.state import plans as stored_plans
from roost.sched.loop import copies
from roost.sched.rpc import plans as planning
from roost.testing.cloud import wait_until
from tests.conductor.workflows.clouds import QUICK, Gate, driver, failing, nodes

pytestmark = pytest.mark.long


@pytest.fixture
def cloud(local_cloud):
    """The plan that consolidates it moves a1, b1 and c1 to D, E and F, one to each."""
    cloud = local_cloud(nodes(A=4, B=4, C=4, D=8, E=8, F=8), QUICK)
    for name in "ABCDEF":
        cloud.build(f"{name.lower()}1", {"VCPU": 3 if name < "D" else 5}, force=[name], immovable=name >= "D")
    return cloud


def consolidation(cloud):
    return cloud.conductor.create_plan(Context(), PlanRequest(Goal.CONSOLIDATE))


def ended(cloud, plan):
    return wait_until(
        lambda: (now := cloud.conductor.get_plan(Context(), plan.id)).state in ("done", "cancelled") and now
    )


def test_a_plan_changes_nothing_until_it_is_applied(cloud, cli):
    core = cloud.services["scheduler"].core
    decisions = core.loop.metrics.registry.get_sample_value("roost_decision_seconds_count")
    made = cli(cloud, "plan", "consolidate")
    assert "3 moves: 3 of 6 nodes emptied" in made.out and cloud.used("A") == {"VCPU": 3}
    assert core.loop.metrics.registry.get_sample_value("roost_decision_seconds_count") == decisions
    [listed] = cli(cloud, "plan", "list", "-f", "json").json
    applied = cli(cloud, "plan", "apply", listed["id"][:8], "--wait")
    assert (applied.status, cloud.used("A"), "[3/3]" in applied.err) == (0, {}, True)
    assert cli(cloud, "plan", "apply", listed["id"], "--wait").status == 0


def test_a_large_fleet_is_planned_in_another_process_with_the_running_configuration(cloud, cli, monkeypatch):
    monkeypatch.setattr(copies, "SMALL_LEDGER", 0)
    monkeypatch.setattr(planning, "solve", None)
    assert len(consolidation(cloud).moves) == 3
    limit = {"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 1}
    cloud.reload("scheduler", {"filter_scheduler": limit})
    (cloud.folder / "scheduler.conf").unlink()
    assert consolidation(cloud).moves == []
    assert "no node is in an aggregate" in cli(cloud, "plan", "lose", "--each", "rack").err


def test_no_more_moves_run_at_once_than_asked_and_cancel_lets_those_end(cloud):
    plan, gate = consolidation(cloud), Gate(cloud, "send")
    cloud.conductor.apply_plan(Context(), plan.id, at_once=2)
    wait_until(lambda: sum(each.state == "moving" for each in cloud.conductor.get_instances(Context())) == 2)
    assert cloud.conductor.get_plan(Context(), plan.id).progress == {"moving": 2, "pending": 1}
    with pytest.raises(Conflict, match="is being applied"):
        cloud.conductor.apply_plan(Context(), consolidation(cloud).id)
    assert cloud.conductor.cancel_plan(Context(), plan.id).state == "cancelling"
    gate.open.set()
    assert ended(cloud, plan).progress == {"done": 2, "pending": 1}
    cloud.conductor.apply_plan(Context(), plan.id)
    assert ended(cloud, plan).progress == {"done": 3}


def test_another_conductor_carries_a_plan_on(cloud):
    plan, gate = consolidation(cloud), Gate(cloud, "send")
    cloud.conductor.apply_plan(Context(), plan.id, at_once=1)
    assert gate.reached.wait(60)
    stopping = threading.Thread(target=cloud.stop, args=["conductor"])
    stopping.start()
    gate.open.set()
    stopping.join()
    cloud.start_conductor("second")
    assert ended(cloud, plan).progress == {"done": 3} and not cloud.audit()


def test_a_move_that_no_longer_holds_is_skipped_and_the_rest_go_on(cloud, cli):
    plan = consolidation(cloud)
    gone, blocked, _ = plan.moves
    cloud.delete(gone.instance)
    cloud.build("borrower", {"VCPU": 3}, force=[blocked.destination], preemptible=True)
    ran = cli(cloud, "plan", "apply", plan.id, "--wait", "-f", "json")
    assert (ran.status, [each["state"] for each in ran.json["moves"]]) == (1, ["skipped", "skipped", "done"])
    assert "is short of 3 VCPU" in ran.json["moves"][1]["reason"] and "2 of 3 moves were not made" in ran.err
    assert (cloud.instance("borrower").state, cloud.instance(blocked.instance).failed) == ("active", False)
    assert cloud.build("beside", {"VCPU": 1}, force=[blocked.source]).state == "active"


def test_a_move_that_the_driver_fails_is_reported(cloud):
    failing(cloud, "receive")
    cloud.conductor.apply_plan(Context(), (plan := consolidation(cloud)).id)
    done = ended(cloud, plan)
    assert (done.progress, done.held_until) == ({"failed": 3}, None) and "no receive today" in done.moves[0].reason


def test_a_mark_keeps_an_instance_from_plans_and_drains_but_not_from_an_order(cloud, cli):
    plan = consolidation(cloud)
    assert cli(cloud, "instance", "mark", "a1", "immovable", "-f", "json").json["immovable"]
    assert len(consolidation(cloud).moves) == 2
    assert "marked as immovable" in cli(cloud, "plan", "apply", plan.id, "--wait").err
    assert "marked as immovable" in cli(cloud, "node", "drain", "A").err
    assert cli(cloud, "instance", "migrate", "a1", "--wait", "-f", "json").json["immovable"]


def test_room_is_held_for_the_shape_that_it_was_made_for(local_cloud, cli):
    cloud = local_cloud(nodes(A=8, B=8), QUICK)
    for name in "AB":
        cloud.build(name.lower(), {"VCPU": 4}, force=[name])
    plan = cli(cloud, "plan", "room", "--vcpus", 6, "-f", "json").json
    assert "Its room is held until" in cli(cloud, "plan", "apply", plan["id"], "--wait").out
    assert f"holds its room for the plan {plan['id']}" in cloud.build("early", {"VCPU": 3}).reason
    assert [cloud.build(f"v{cpus}", {"VCPU": cpus}).state for cpus in (1, 6)] == ["active", "active"]
    assert cloud.build("beside", {"VCPU": 1}).state == "active"


@pytest.mark.parametrize("ending", ["cancel", "time"])
def test_emptied_nodes_stay_empty_until_the_hold_ends(cloud, ending):
    cloud.conductor.apply_plan(Context(), (plan := consolidation(cloud)).id, hold=3600 if ending == "cancel" else 0.1)
    ended(cloud, plan)
    if ending == "cancel":
        cloud.conductor.build_instances(Context(), Build(name="early", resources={"VCPU": 1}, queue=True))
        wait_until(lambda: cloud.instance("early").state == "waiting")
        cloud.conductor.cancel_plan(Context(), plan.id)
        assert wait_until(lambda: cloud.instance("early").node, 20)
    wait_until(lambda: cloud.conductor.get_plan(Context(), plan.id).held_until is None)
    assert cloud.build("late", {"VCPU": 1}).state == "active"


def test_balance_by_load_follows_what_the_nodes_measure(local_cloud, cli):
    cloud = local_cloud(nodes(A=8, B=8), QUICK)
    for name in ("a1", "a2", "b1", "b2"):
        cloud.build(name, {"VCPU": 2}, force=[name[0].upper()])
    assert "no node reports cpu.percent" in cli(cloud, "plan", "balance", "--by", "load").err
    ids = {node.name: node.id for node in cloud.scheduler.get_nodes(Context())}
    driver(cloud).metrics = lambda: {ids["A"]: {"cpu.percent": 50.0}, ids["B"]: {"cpu.percent": 1.0}}
    cloud.reload("agent", fleet=nodes(A=8, B=8))
    words = "plan", "balance", "--by", "load", "-f", "json"
    plan = wait_until(lambda: (ran := cli(cloud, *words)).status == 0 and ran.json["moves"] and ran.json)
    assert [(each["from"], each["to"]) for each in plan["moves"]] == [("A", "B")]
    cli(cloud, "plan", "apply", plan["id"], "--wait")
    assert cli(cloud, *words).json["moves"] == []


def test_plans_are_stored_in_every_database_and_the_oldest_make_way(local_cloud, database_url, monkeypatch):
    monkeypatch.setattr(stored_plans, "MAX_PLANS", 2)
    cloud = local_cloud(nodes(A=8, B=8), QUICK, database=database_url)
    for name in "AB":
        cloud.build(f"{name}%_é", {"VCPU": 1}, force=[name])
    made = [consolidation(cloud) for _ in range(3)]
    assert [each.id for each in cloud.conductor.get_plans(Context())] == [made[2].id, made[1].id]
    assert cloud.conductor.get_plan(Context(), made[1].id) == made[1]
    cloud.conductor.apply_plan(Context(), made[1].id)
    assert ended(cloud, made[1]).progress == {"done": 1}
