"""Callers that race through two schedulers on one database."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, NoValidHost, Unavailable
from roost.common.instances import Build
from roost.common.requests import Group, GroupPolicy, Request
from roost.sched.loop.loop import MAX_INSTANCES_WAITING, MAX_JOBS
from roost.testing import wait_until
from tests.rig.ledger import new_id

pytestmark = pytest.mark.long


@pytest.fixture
def two_schedulers(local_cloud, database_url):
    def start(count, vcpus):
        fleet = {"nodes": [{"name": "cn-{n}", "count": count, "resources": {"VCPU": vcpus}}]}
        # Stacking sends every caller to the same node, unless a rule stops it.
        cloud = local_cloud(fleet, {"filter_scheduler": {"cpu_weight_multiplier": -1}}, database=database_url)
        cloud.start_scheduler("other")
        return [SchedulerClient(cloud.bus, server=name) for name in ("scheduler", "other")]

    return start


def race(callers, schedulers, count, group=None):
    def ask(number):
        request = Request((new_id(),), {"VCPU": 1}, group=group)
        try:
            return schedulers[number % 2].select_destinations(Context(), request)[0][0].node_name
        except NoValidHost:
            return None

    return list(callers.map(ask, range(count)))


def test_members_of_an_anti_affinity_group_never_share_a_node(two_schedulers):
    schedulers = two_schedulers(16, 100)
    with ThreadPoolExecutor(16) as callers:
        for _ in range(100):
            nodes = race(callers, schedulers, 16, Group(new_id(), GroupPolicy.ANTI_AFFINITY))
            assert len(set(nodes) - {None}) == 16


def test_200_callers_for_the_last_50_slots_get_exactly_50(two_schedulers):
    schedulers = two_schedulers(10, 5)
    with ThreadPoolExecutor(200) as callers:
        assert race(callers, schedulers, 200).count(None) == 150
    assert [node.used["VCPU"] for node in schedulers[0].get_nodes(Context())] == [5] * 10


def test_an_overloaded_scheduler_says_busy_and_the_conductor_tries_again(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 1000}}]})
    loop, blocked, release = cloud.services["scheduler"].core.loop, threading.Event(), threading.Event()

    def ask():
        return cloud.scheduler.select_destinations(Context(), Request((new_id(),), {"VCPU": 1}))

    with ThreadPoolExecutor(MAX_JOBS + 1) as callers:
        callers.submit(loop.read, Context(), lambda _: blocked.set() or release.wait(60))
        blocked.wait(60)
        queued = [callers.submit(ask) for _ in range(MAX_JOBS + 20)]
        wait_until(lambda: loop.depth == MAX_JOBS)
        with pytest.raises(Busy):
            ask()
        cloud.conductor.build_instances(Context(), Build(name="v", resources={"VCPU": 1}))
        wait_until(lambda: loop.metrics.registry.get_sample_value("roost_shed_requests_total") >= 3)
        release.set()
    assert cloud.settled("v").state == "active"
    assert cloud.used("A") == {"VCPU": 1 + sum(not each.exception() for each in queued)}


def test_large_requests_are_shed_first(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 1}}]})
    cloud.stop("conductor")
    loop, blocked, release = cloud.services["scheduler"].core.loop, threading.Event(), threading.Event()

    def ask(count):
        return cloud.scheduler.select_destinations(Context(), Request([new_id() for _ in range(count)], {"VCPU": 1}))

    with ThreadPoolExecutor(20) as callers:
        callers.submit(loop.read, Context(), lambda _: blocked.set() or release.wait(60))
        blocked.wait(60)
        large = [callers.submit(ask, 1000) for _ in range(MAX_INSTANCES_WAITING // 1000)]
        wait_until(lambda: loop.depth == len(large))
        with pytest.raises(Busy):
            ask(2)
        single = callers.submit(ask, 1)
        wait_until(lambda: loop.depth == len(large) + 1)
        release.set()
    assert single.result()[0][0].node_name == "A"


def test_a_request_past_its_callers_deadline_holds_nothing(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 8}}]})
    loop, blocked, release = cloud.services["scheduler"].core.loop, threading.Event(), threading.Event()
    with ThreadPoolExecutor() as callers:
        callers.submit(loop.read, Context(), lambda _: blocked.set() or release.wait(60))
        blocked.wait(60)
        with pytest.raises(Unavailable):
            SchedulerClient(cloud.bus, 0.05).select_destinations(Context(), Request((new_id(),), {"VCPU": 1}))
        release.set()
    assert cloud.build("v", {"VCPU": 8}).state == "active"
