"""Faults of accounting that schedulers have had, each run on the three real services."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.agent.drivers.base import DriverError
from roost.common.clients import AgentClient
from roost.common.context import Context
from roost.common.errors import NoValidHost
from roost.common.instances import Build
from roost.common.orders import GuestSpec, Order, Verb
from roost.common.requests import Request
from roost.testing import wait_until
from tests.rig.ledger import new_id

pytestmark = pytest.mark.long

QUICK_REPORTS = {"DEFAULT": {"report_interval": 0.2}}
QUICK_CALLS = {"conductor": {"call_timeout": 2}}


def fleet(**vcpus):
    return {"nodes": [{"name": name, "resources": {"VCPU": amount}} for name, amount in vcpus.items()]}


def ask(cloud, name, vcpus):
    cloud.conductor.build_instances(Context(), Build(name=name, resources={"VCPU": vcpus}))


def guests(agent):
    return [guest.claim.instance for guest in agent.driver.guests() if guest.running]


def test_leak_after_a_crash(roost_cloud):
    cloud = roost_cloud(fleet(A=8), QUICK_CALLS)
    cloud.stop("agent")
    ask(cloud, "v1", 8)
    wait_until(lambda: cloud.used("A") == {"VCPU": 8})
    cloud.stop("conductor")
    cloud.start_conductor()
    cloud.conductor.delete_instance(Context(), "v1")
    cloud.start_agent(fleet(A=8))
    wait_until(lambda: cloud.instance("v1") is None)

    assert cloud.build("v2", {"VCPU": 8}).node == "A"
    assert cloud.audit() == []


def test_delete_while_the_agent_is_down(roost_cloud):
    cloud = roost_cloud(fleet(A=8), QUICK_CALLS)
    cloud.build("v1", {"VCPU": 2})
    cloud.stop("agent")

    assert cloud.conductor.delete_instance(Context(), "v1").state == "deleting"
    assert [difference.kind for difference in cloud.audit()] == ["agent-unreachable"]
    assert cloud.instance("v1").state == "deleting"
    assert cloud.used("A") == {"VCPU": 2}

    agent = cloud.start_agent(fleet(A=8))
    wait_until(lambda: cloud.instance("v1") is None)
    assert cloud.used("A") == {}
    assert guests(agent) == []


def test_report_overtakes_a_build(roost_cloud):
    cloud = roost_cloud(fleet(A=4), {"scheduler": {"reservation_intervals": 1000}, **QUICK_REPORTS})
    [[v1]] = cloud.scheduler.select_destinations(Context(), Request((new_id(),), {"VCPU": 4}))

    def last_report():
        return cloud.services["scheduler"].core.loop.read(Context(), lambda cache: cache.heartbeats[v1.node].seq)

    before = last_report()
    wait_until(lambda: last_report() > before + 1)

    assert cloud.build("v2", {"VCPU": 4}).state == "error"
    order = Order(Verb.BUILD, v1.claim, v1.node, 0, "", v1.epoch, v1.deadline, v1.decision, GuestSpec("v1"))
    AgentClient(cloud.bus, server=v1.agent).execute_orders(Context(), [order])
    assert wait_until(lambda: guests(cloud.services["agent"])) == [v1.decision.instance]


def test_request_sent_twice(roost_cloud):
    cloud = roost_cloud({"nodes": [{"name": "cn-{n}", "count": 10, "resources": {"VCPU": 100}}]})
    request = Request(tuple(new_id() for _ in range(600)), {"VCPU": 1})

    first, second = (cloud.scheduler.select_destinations(Context("req-1"), request) for _ in range(2))
    assert [each[0] for each in first] == [each[0] for each in second]
    assert sum(node.used["VCPU"] for node in cloud.scheduler.get_nodes(Context())) == 600


def test_a_caller_that_vanishes_leaves_nothing(roost_cloud):
    cloud = roost_cloud(fleet(A=100), QUICK_REPORTS)
    answer = cloud.scheduler.select_destinations(Context(), Request(tuple(new_id() for _ in range(60)), {"VCPU": 1}))
    assert len(answer) == 60
    wait_until(lambda: cloud.used("A") == {})


@pytest.mark.parametrize("third", [{}, {"C": 4}])
def test_the_next_choice_is_gone(local_cloud, third):
    cloud = local_cloud(fleet(A=4, B=4, **third))
    started, may_fail = threading.Event(), threading.Event()

    def fail_the_first_build(operation, claim):
        if operation == "create" and not started.is_set():
            started.set()
            may_fail.wait(60)
            raise DriverError("the hypervisor is on fire")

    cloud.services["agent"].driver.before = fail_the_first_build
    ask(cloud, "v1", 4)
    started.wait(60)
    assert cloud.build("v2", {"VCPU": 4}).node == "B"
    may_fail.set()

    v1 = cloud.settled("v1")
    if third:
        assert (v1.state, v1.node) == ("active", "C")
    else:
        assert v1.state == "error"
        assert "attempt 1 on A: the hypervisor is on fire" in v1.reason
        assert "no other node can take it" in v1.reason
        assert "nearest: B is short of 4 VCPU" in v1.reason
    assert cloud.used("A") == {}


def test_one_request_disturbs_the_cache(roost_cloud):
    cloud = roost_cloud(fleet(A=8, B=8, C=8))
    with ThreadPoolExecutor() as callers:
        small, large = (
            callers.submit(cloud.scheduler.select_destinations, Context(), Request((new_id(),), {"VCPU": vcpus}))
            for vcpus in (1, 64)
        )
    assert len(small.result()[0]) == 3
    assert isinstance(large.exception(), NoValidHost)
    assert sorted(node.used["VCPU"] for node in cloud.scheduler.get_nodes(Context())) == [0, 0, 1]


@pytest.mark.parametrize("simulated", [True, False], ids=["fleet", "this machine"])
def test_node_renamed(local_cloud, simulated):
    cloud = local_cloud()

    def start(name):
        settings = {"DEFAULT": {"host": name, "cpu_allocation_ratio": 8}}
        return cloud.start_agent(fleet(**{name: 8}) if simulated else None, settings=settings)

    start("n1")
    built = [cloud.build(f"v{n}", {"VCPU": 1}) for n in range(3)]
    cloud.stop("agent")
    agent = start("n1.example.org")

    [node] = cloud.scheduler.get_nodes(Context())
    assert (node.id, node.name, node.used["VCPU"]) == (built[0].node_id, "n1.example.org", 3)
    assert sorted(guests(agent)) == sorted(instance.id for instance in built)
    cloud.delete("v0")
    assert cloud.used(node.id) == {"VCPU": 2}


def test_journal_lost(roost_cloud):
    cloud = roost_cloud(fleet(A=8))
    v1 = cloud.build("v1", {"VCPU": 6})
    cloud.stop("agent")
    for path in (cloud.folder / "agent").glob("journal.sqlite*"):
        path.unlink()
    agent = cloud.start_agent(fleet(A=8))

    assert guests(agent) == [v1.id]
    assert cloud.used("A") == {"VCPU": 6}
    assert cloud.audit() == []


@pytest.mark.parametrize("where", ["fleet", "option"])
def test_ratio_changed(local_cloud, where):
    def at(ratio):
        if where == "option":
            return {"fleet": fleet(A=8), "settings": {"DEFAULT": {"cpu_allocation_ratio": ratio}}}
        return {"fleet": {"nodes": [{"name": "A", "resources": {"VCPU": 8}, "ratios": {"VCPU": ratio}}]}}

    cloud = local_cloud()
    cloud.start_agent(**at(2.0))
    assert [cloud.build(name, {"VCPU": 8}).state for name in ("v1", "v2", "v3")] == ["active", "active", "error"]
    cloud.reload("agent", **at(4.0))
    wait_until(lambda: cloud.scheduler.get_node(Context(), "A").capacity == {"VCPU": 32})
    assert cloud.build("v4", {"VCPU": 4}).state == "active"


def test_every_attempt_gives_its_reason(local_cloud):
    cloud = local_cloud(fleet(A=4, B=4, C=4, D=4), {"simulated": {"failing_nodes": "*"}})
    failed = cloud.build("v1", {"VCPU": 1})
    assert failed.state == "error"
    assert [f"attempt {n} on {node}:" in failed.reason for n, node in enumerate("ABCD", 1)] == [True, True, True, False]
    assert [cloud.used(node) for node in "ABCD"] == [{}] * 4


def test_work_waits_for_a_scheduler_and_outlives_its_conductor(local_cloud):
    cloud = local_cloud(fleet(A=4, B=4))
    cloud.stop("scheduler")
    request = Build(name="web", resources={"VCPU": 2}, count=4)
    asked = cloud.conductor.build_instances(Context("req-1"), request)
    cloud.stop("conductor")
    cloud.start_scheduler()
    cloud.start_conductor()

    assert [each.id for each in cloud.conductor.build_instances(Context("req-1"), request)] == [e.id for e in asked]
    assert [cloud.settled(each.id).state for each in asked] == ["active"] * 4
    assert cloud.audit() == []
