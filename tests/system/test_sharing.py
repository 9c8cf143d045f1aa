"""Quotas, the queue, preemption, ends and usage on a whole cloud, as its users meet them."""

import csv
import functools
import io
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from roost.common.clients import SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import OverQuota
from roost.common.http.tokens import Tokens
from roost.common.instances import Build, Flavor, Sizing
from roost.common.requests import Request
from roost.common.sharing.quotas import QuotaChange
from roost.testing import wait_until
from tests.rig.ledger import new_id
from tests.rig.waiting import nodes_of

SETTINGS = {"queue": {"preemption_notice": 0.2}, "conductor": {"watch_interval": 0.1}, "agent": {"poll_interval": 0.1}}


@pytest.fixture
def cloud(local_cloud):
    return local_cloud(nodes_of(4, 4), SETTINGS)


@pytest.fixture
def as_user(cloud, cli):
    def run(name, role, project, *words):
        cloud_as_seen = type("Seen", (), {"env": cloud.env | {"ROOST_TOKEN": token(name, role, project)}})
        return cli(cloud_as_seen, *words)

    token = functools.cache(Tokens(cloud.database).create)
    return run


def ask(cloud, name, vcpus, project="default", **fields):
    request = Build(name=name, resources={"VCPU": vcpus}, **fields)
    return cloud.conductor.build_instances(Context(project_id=project, user_id="ann"), request)


def reaches(cloud, name, state):
    return wait_until(lambda: found if (found := cloud.instance(name)) and found.state == state else None)


def story(cloud, cli, name):
    return [(each["what"], each["reason"]) for each in cli(cloud, "instance", "events", name, "-f", "json").json]


def test_200_callers_through_two_schedulers_get_exactly_the_quota(local_cloud, database_url):
    cloud = local_cloud(nodes_of(500, 500), database=database_url)
    cloud.start_scheduler("other")
    cloud.scheduler.change_quota(Context(), "red", QuotaChange({"VCPU": 111}))
    clients = [SchedulerClient(cloud.bus, server=name) for name in ("scheduler", "other")]

    def call(number):
        try:
            return len(
                clients[number % 2].select_destinations(Context(), Request((new_id(),), {"VCPU": 3}, project="red"))
            )
        except OverQuota:
            return 0

    with ThreadPoolExecutor(200) as callers:
        assert sum(callers.map(call, range(200))) == 37
    assert [each.get_quota(Context(), "red").used for each in clients] == [{"VCPU": 111, "instances": 37}] * 2


def test_quotas_are_set_shown_and_enforced(cloud, cli, as_user):
    ann = functools.partial(as_user, "ann", Role.MEMBER, "red")
    quota = cli(cloud, "quota", "set", "red", "vcpu=3", "MEMORY_MB=4G", "priority=1", "-f", "json").json
    assert (quota["project"], quota["limits"], quota["max_priority"]) == ("red", {"VCPU": 3, "MEMORY_MB": 4096}, 1)
    assert ann("instance", "create", "a", "--vcpus", 2, "--wait").status == 0
    refused = ann("instance", "create", "b", "--vcpus", 2, "--wait")
    assert (refused.status, "over quota: the project 'red' has a quota of 3 VCPU and uses 2" in refused.err) == (
        1,
        True,
    )
    explained = ann("explain", "--vcpus", 2)
    assert (explained.status, "Over quota" in explained.out) == (1, True)
    assert "The quota allows 1 more" in cli(cloud, "capacity", "--vcpus", 1, "--project", "red").out
    grown = ann("instance", "resize", "a", "--vcpus", 4, "--wait", "-f", "json")
    assert (grown.status, grown.json["error_code"], grown.json["state"]) == (1, "over_quota", "active")
    cli(cloud, "quota", "set", "red", "VCPU=0")
    assert cli(cloud, "node", "drain", cloud.instance("a").node, "--wait").status == 0
    assert ann("quota", "show", "-f", "json").json["used"] == {"VCPU": 2, "MEMORY_MB": 0, "instances": 1}
    for words in (("quota", "show", "blue"), ("quota", "set", "red", "VCPU=9"), ("usage", "--project", "blue")):
        assert ann(*words).status == 1
    assert ann("instance", "create", "c", "--vcpus", 1, "--project", "blue").status == 1
    cli(cloud, "quota", "set", "*", "vcpus=1", "ram=1G")
    assert cli(cloud, "quota", "set", "red", "VCPU=unlimited", "-f", "json").json["limits"] == {"MEMORY_MB": 4096}
    cli(cloud, "quota", "unset", "*")
    assert cli(cloud, "quota", "unset", "red", "-f", "json").json["limits"] == {}


def test_a_build_over_quota_is_refused_before_it_is_stored_unless_it_is_a_repeat(cloud):
    cloud.scheduler.change_quota(Context(), "*", QuotaChange({"instances": 1}))
    wait_until(lambda: cloud.services["conductor"].core.projects._news().with_quota)
    first = functools.partial(cloud.conductor.build_instances, Context("req-1"), Build(name="a", resources={"VCPU": 1}))
    first()
    reaches(cloud, "a", "active")
    with pytest.raises(OverQuota):
        ask(cloud, "b", 1)
    assert ([each.state for each in first()], cloud.instance("b")) == (["active"], None)


def test_a_waiting_batch_is_shown_survives_restarts_and_starts_with_no_polling(local_cloud, cli):
    cloud = local_cloud(nodes_of(4, 4), {"conductor": {"watch_interval": 3600}})
    cloud.build("holder", {"VCPU": 4}, time_limit=3600)
    ask(cloud, "batch", 4, count=2, queue=True)
    reaches(cloud, "batch-2", "waiting")
    cloud.stop("conductor")
    cloud.stop("scheduler")
    cloud.start_scheduler(), cloud.start_conductor()
    place = cloud.instance("batch-1").queue
    assert (place.position, place.waits_for) == (1, "room")
    assert place.expected_start == pytest.approx(time.time() + 3600, abs=120)
    [entry] = cli(cloud, "queue", "list", "-f", "json").json
    assert (entry["name"], entry["count"], entry["user"]) == ("batch-1", 2, "ann")
    assert "position 1, waits for room" in cli(cloud, "instance", "list", "--state", "waiting").out
    assert "holds its room for a request that waits" in cli(cloud, "explain", "--vcpus", 1).out
    cloud.delete("holder")
    assert {reaches(cloud, f"batch-{n}", "active").node for n in (1, 2)} == {"A", "B"}
    assert (cloud.scheduler.get_queue(Context()), cloud.audit()) == ([], [])


def test_deleting_a_waiting_instance_frees_its_held_room(cloud):
    cloud.build("holder", {"VCPU": 2})
    ask(cloud, "large", 4, count=2, queue=True)
    reaches(cloud, "large-1", "waiting")
    ask(cloud, "small", 2, queue=True)
    reaches(cloud, "small", "waiting")
    cloud.delete("large-1")
    assert [reaches(cloud, name, "active").failed for name in ("large-2", "small")] == [False, False]


def test_a_victim_gets_a_notice_and_an_event_with_the_cause_and_may_wait_again(cloud, cli):
    for name, queue in (("once", False), ("again", True)):
        ask(cloud, name, 4, "blue", preemptible=True, queue=queue)
        reaches(cloud, name, "active")
    forecast = cli(cloud, "explain", "--vcpus", 4, "-f", "json").json
    assert (forecast["fits"], [each["name"] for each in forecast["victims"]]) == (True, ["again"])
    assert "By evicting preemptible instances, 2 would fit" in cli(cloud, "capacity", "--vcpus", 4).out
    [owner, _] = ask(cloud, "owner", 4, "red", count=2)
    reaches(cloud, "owner-1", "active"), reaches(cloud, "once", "preempted"), reaches(cloud, "again", "waiting")
    cause = f"its room is needed by the project 'red', for request {owner.request_id}"
    assert story(cloud, cli, "once")[-3:] == [
        ("active", f"it is about to be preempted: {cause}"),
        ("stopping", f"it was preempted: {cause}"),
        ("preempted", f"it was preempted: {cause}"),
    ]
    notice, stopping, _ = cli(cloud, "instance", "events", "once", "-f", "json").json[-3:]
    assert stopping["at"] - notice["at"] >= 0.19
    assert "waiting" not in dict(story(cloud, cli, "owner-1"))
    cloud.delete("owner-1")
    reaches(cloud, "again", "active")
    assert cloud.audit() == []


def test_a_drain_preempts(cloud, cli):
    firm = cloud.build("firm", {"VCPU": 4})
    cloud.build("loose", {"VCPU": 4}, preemptible=True)
    assert cli(cloud, "node", "drain", firm.node, "--wait").status == 0
    assert (reaches(cloud, "loose", "preempted").node, cloud.instance("firm").node != firm.node) == (None, True)


def test_a_time_limit_ends_an_instance_and_keeps_its_log(cloud, cli):
    built = cli(cloud, "instance", "create", "a", "--vcpus", 4, "--time-limit", "0.3s", "--wait", "-f", "json").json
    ended = reaches(cloud, "a", "finished")
    assert (ended.reason, ended.failed, built["time_limit"]) == ("its time limit of 0.3s has passed", False, 0.3)
    assert cloud.used("A") == cloud.used("B") == {}
    assert cli(cloud, "instance", "log", "a").out.strip()
    assert "it has ended, and can only be deleted" in cli(cloud, "instance", "start", "a").err
    cloud.delete("a")


def test_a_job_ends_when_its_guest_stops_by_itself_but_not_when_its_owner_stops_it(cloud, cli):
    jobs = {name: cloud.build(name, {"VCPU": 1}, job=name != "service") for name in ("done", "paused", "service")}
    assert cli(cloud, "instance", "stop", "paused", "--wait").status == 0
    driver = cloud.services["agent"].agent.driver
    for guest in driver.guests():
        if guest.claim.id != jobs["paused"].claim:
            driver.stop(guest.claim)
    reaches(cloud, "done", "finished"), reaches(cloud, "service", "stopped")
    assert cloud.instance("paused").state == "stopped"
    assert cloud.scheduler.get_quota(Context()).used == {"VCPU": 2, "instances": 2}


def test_a_stopped_job_whose_guest_was_missing_for_a_while_is_kept(cloud, cli):
    cloud.build("job", {"VCPU": 1}, job=True)
    cli(cloud, "instance", "stop", "job", "--wait")
    with mock.patch.object(cloud.services["agent"].agent.driver, "guests", list):
        reaches(cloud, "job", "error")
    reaches(cloud, "job", "stopped")
    assert cli(cloud, "instance", "start", "job", "--wait").status == 0


def test_a_job_ends_even_if_its_resize_is_not_confirmed(cloud, cli):
    cloud.build("job", {"VCPU": 1}, job=True)
    claim = cli(cloud, "instance", "resize", "job", "--vcpus", 2, "--wait", "-f", "json").json["claim"]
    driver = cloud.services["agent"].agent.driver
    driver.stop(next(guest.claim for guest in driver.guests() if guest.claim.id == claim))
    reaches(cloud, "job", "finished")
    assert cloud.scheduler.get_quota(Context()).used == {}


def test_usage_is_exact_over_any_period_and_outlives_the_instance_and_its_events(local_cloud, cli, database_url):
    cloud = local_cloud(nodes_of(8), database=database_url)
    store, hour, start = cloud.services["conductor"].core.instances._store, 3600, time.time() - 10 * 3600

    def at(hours):
        store.clock = lambda: start + hours * hour

    at(0)
    ask(cloud, "a", 2, "=red"), ask(cloud, "b", 1, "blue", preemptible=True)
    reaches(cloud, "a", "active"), reaches(cloud, "b", "active")
    at(2)
    cloud.conductor.resize_instance(Context(), "a", Sizing(resources={"VCPU": 4}))
    reaches(cloud, "a", "verify")
    at(3)
    cloud.delete("a")
    at(5)
    cloud.database.write(lambda db: db.exec_driver_sql("DELETE FROM instance_events"))

    def usage(*flags):
        return {each["project"]: each["hours"] for each in cli(cloud, "usage", *flags, "-f", "json").json}

    assert usage() == {"=red": {"VCPU": 8, "instances": 3}, "blue": {"VCPU": 5, "instances": 5}}
    period = "--since", f"{start + hour:.6f}", "--until", f"{start + 2.5 * hour:.6f}"
    assert usage(*period, "--project", "=red") == {"=red": {"VCPU": 4, "instances": 1.5}}
    assert usage("--until", "2001-01-01") == usage("--since", "1h") == {}
    rows = list(csv.DictReader(io.StringIO(cli(cloud, "usage", "-f", "csv").out)))
    assert [(row["project"], float(row["preemptible VCPU"])) for row in rows] == [(" =red", 0), ("blue", 5)]
    assert [
        cli(cloud, "usage", *flags).status for flags in (("--since", "May"), ("--since", "1h", "--until", "2h"))
    ] == [2, 2]


def test_who_did_what_and_who_has_what_is_shown(cloud, cli, as_user):
    root = functools.partial(as_user, "root", Role.ADMIN, "ops")
    root("flavor", "create", "small", "--vcpus", 1)
    root("instance", "create", "a", "--flavor", "small", "--project", "red", "--force-node", "A", "--wait")
    root("instance", "create", "b", "--flavor", "small", "--vcpus", 2, "--force-node", "B", "--wait")
    assert ["small (overridden)" in root("instance", "show", name).out for name in "ab"] == [False, True]
    assert as_user("bob", Role.MEMBER, "red", "instance", "stop", "a", "--wait").status == 0
    for flags in (("--project", "red"), ("--node", "A"), ("--state", "stopped")):
        assert [each["name"] for each in root("instance", "list", *flags, "-f", "json").json] == ["a"]
    assert root("instance", "list", "--node", "C").status == 1
    assert root("node", "show", "A").out.splitlines()[-1].split()[1:4] == ["a", "red", "root"]
    as_user("eve", Role.MEMBER, "red", "instance", "delete", "a", "--wait")
    users = {each["what"]: each["user"] for each in root("instance", "events", "a", "-f", "json").json}
    assert [users[what] for what in ("active", "stopped", "deleted")] == ["root", "bob", "eve"]


def test_metrics_cover_the_queue_and_each_flavors_room_by_zone(local_cloud):
    nodes = [{"name": name, "resources": {"VCPU": size}, "aggregates": [name]} for name, size in (("x", 4), ("y", 2))]
    cloud = local_cloud({"nodes": nodes, "aggregates": [{"name": name, "zone": name} for name in "xy"]})
    cloud.scheduler.update_flavors([Flavor("one", {"VCPU": 1}), Flavor("four", {"VCPU": 4})])
    cloud.build("a", {"VCPU": 1}, zone="x")
    ask(cloud, "b", 4, queue=True)
    reaches(cloud, "b", "waiting")
    with urllib.request.urlopen(f"{cloud.view_url}/metrics") as answer:
        lines = answer.read().decode().splitlines()
    assert [line for line in lines if line.startswith("roost_flavor_room")] == [
        'roost_flavor_room{flavor="one",zone="x"} 0.0',
        'roost_flavor_room{flavor="one",zone="y"} 2.0',
        'roost_flavor_room{flavor="four",zone="x"} 0.0',
    ]
    assert {'roost_waiting_requests{waits_for="room"} 1.0', "roost_held_nodes 1.0"} <= set(lines)
