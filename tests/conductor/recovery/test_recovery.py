"""Recovery on a running cloud, with a scripted fence device. A node is made to seem silent by ageing its heartbeat."""

import logging
import signal
import sqlite3
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import InvalidInput
from roost.common.instances import Sizing
from roost.conductor.recovery import recoverer
from roost.conductor.recovery.steps import RecoverySteps
from roost.sched.fleet import catch_up
from roost.testing.cloud import wait_until
from tests.conductor.recovery.devices import PASSWORD, bmc, device_file, scripted_devices
from tests.conductor.workflows.clouds import QUICK, Gate, driver, failing, running
from tests.rig.deployment import Deployment, roost

POOLED, LOCAL = {"VCPU": 2, "DISK_GB": 10}, {"VCPU": 1}


def fleet(*names, cpus=8):
    return {
        "nodes": [{"name": name, "resources": {"VCPU": cpus}, "aggregates": ["rack"]} for name in names],
        "pools": [{"name": "ceph", "resources": {"DISK_GB": 100}, "aggregates": ["rack"]}],
    }


@pytest.fixture
def start(local_cloud, tmp_path, monkeypatch):
    """A, B and C have an agent and an instance each. The rest share the agent `rest`."""
    monkeypatch.setattr(recoverer, "FIRST_RETRY_S", 0.05)
    monkeypatch.setattr(recoverer, "LONGEST_RETRY_S", 0.2)
    monkeypatch.setattr(catch_up, "LONGEST_S", 0)  # or a scheduler that has just started waits for the silent nodes

    def start(rest=None, **options):
        recovery = {"enabled": True, "fence_devices": scripted_devices(tmp_path, "ABC"), "settle_time": 0} | options
        cloud = local_cloud(None, QUICK | {"recovery": recovery, "simulated": {"pool_path": tmp_path / "pools"}})
        for name in "ABC":
            cloud.start_agent(fleet(name, cpus=3), name)
            cloud.build(name.lower(), POOLED, force=[name])
        cloud.start_agent(rest or fleet("X", "Y", "Z"), "rest")
        return cloud

    return start


def fall_silent(cloud, *names, stop=True):
    def age(cache):
        for host in map(cache.hosts.find, names):
            cache.put(replace(host.heartbeat, heard_at=time.time() - 1000))
            cache.put(replace(host.node, found_down_at=time.time()))

    cloud.stop(*names if stop else ())
    cloud.services["scheduler"].core.loop.write(Context(), age)


def reaches(cloud, name, state, reason=""):
    def found():
        cases = (each for each in cloud.conductor.get_recoveries(Context()) if each.node == name)
        return any(each.state == state and reason in each.reason for each in cases)

    return wait_until(found)


def powered_off(tmp_path):
    return (tmp_path / "calls").read_text().split() if (tmp_path / "calls").exists() else []


def settle(cloud, seconds):
    core = cloud.services["conductor"].core.recoverer
    core.settings = core.settings._replace(settle_time=seconds)


def reboot(cloud, name):
    """Start an agent that has been stopped, with its guests stopped as by a power cut."""
    with closing(sqlite3.connect(cloud.folder / name / "simulated.sqlite")) as file, file:
        file.execute("UPDATE guests SET running = 0")
    cloud.start_agent(fleet(name, cpus=3), name)


def test_a_dead_node_is_powered_off_once_and_only_pooled_instances_are_rebuilt(start, cli, tmp_path):
    cloud = start()
    cloud.start_conductor("second")
    cloud.build("local", LOCAL, force=["A"])
    fall_silent(cloud, "A")
    reaches(cloud, "A", "done", "local disks: 1")
    assert (powered_off(tmp_path), cloud.scheduler.get_node(Context(), "A").state) == (["A"], "fenced")
    assert (cloud.settled("a").node != "A", cloud.instance("local").node) == (True, "A")
    assert cli(cloud, "recovery", "check", "A", "-f", "json").json["on"] is False

    reboot(cloud, "A")
    wait_until(lambda: running(cloud, "A") == [True] and cloud.instance("local").state == "active")
    assert [guest.claim.instance for guest in driver(cloud, "A").guests()] == [cloud.instance("local").id]
    assert "its host has rebooted" in cli(cloud, "instance", "events", "local").out


@pytest.mark.long
def test_local_disks_are_rebuilt_on_request(start):
    cloud = start(local_disks=True)
    cloud.build("local", LOCAL, force=["A"])
    fall_silent(cloud, "A")
    reaches(cloud, "A", "done")
    assert cloud.settled("local").node != "A"


@pytest.mark.parametrize(("fault", "reason"), [("broken", "cannot power it off"), ("stuck", "still on")])
@pytest.mark.long
def test_a_failed_fence_moves_nothing_and_is_tried_again(start, tmp_path, caplog, fault, reason):
    caplog.set_level(logging.DEBUG)
    cloud = start()
    (tmp_path / f"{fault}-A").touch()
    fall_silent(cloud, "A")
    reaches(cloud, "A", "fence-failed", reason)
    assert (cloud.scheduler.get_node(Context(), "A").state, cloud.instance("a").node) == ("down", "A")
    (tmp_path / f"{fault}-A").unlink()
    reaches(cloud, "A", "done")
    assert "recovery fence-failed node=A" in caplog.text and PASSWORD not in caplog.text


def test_the_brake_holds_until_fewer_nodes_are_silent(start, cli, tmp_path):
    cloud = start(max_silent=2)
    fall_silent(cloud, "A", "B", "C")
    reaches(cloud, "C", "held", "more than 2 nodes have fallen silent together")
    assert "the brake holds" in cli(cloud, "recovery", "list").out and powered_off(tmp_path) == []
    settle(cloud, 3600)
    cloud.start_agent(fleet("C", cpus=3), "C")
    reaches(cloud, "C", "called-off", "it is back")
    reaches(cloud, "B", "held", "are coming back")
    assert powered_off(tmp_path) == []
    settle(cloud, 0)
    reaches(cloud, "B", "done")


@pytest.mark.long
def test_nodes_that_were_recovered_count_towards_the_brake(start):
    cloud = start(max_silent=1)
    fall_silent(cloud, "A")
    reaches(cloud, "A", "done")
    fall_silent(cloud, "B")
    reaches(cloud, "B", "held", "fallen silent together")


@pytest.mark.long
def test_the_rate_limit_holds_until_an_operator_overrules_it(start, cli, tmp_path):
    cloud = start(max_per_hour=1)
    fall_silent(cloud, "A")
    reaches(cloud, "A", "done")
    assert "only a node that has fallen silent" in cli(cloud, "recovery", "start", "B").err
    fall_silent(cloud, "B")
    reaches(cloud, "B", "held", "within an hour")
    assert cli(cloud, "recovery", "start", "B").status == 0
    reaches(cloud, "B", "done")


@pytest.mark.long
def test_a_fence_that_has_failed_counts_towards_the_rate_limit(start, tmp_path):
    cloud = start(max_per_hour=1)
    (tmp_path / "stuck-A").touch()
    fall_silent(cloud, "A")
    reaches(cloud, "A", "fence-failed")
    fall_silent(cloud, "B")
    reaches(cloud, "B", "held", "within an hour")


@pytest.mark.long
def test_a_node_that_comes_back_while_it_is_called_stays_on(start, tmp_path, monkeypatch):
    cloud = start()
    monkeypatch.setattr(RecoverySteps, "_answers", lambda *_: not cloud.start_agent(fleet("A", cpus=3), "A"))
    fall_silent(cloud, "A")
    reaches(cloud, "A", "called-off", "it is back")
    assert powered_off(tmp_path) == []


@pytest.mark.long
def test_a_guest_that_was_arriving_is_rebuilt_too(start):
    cloud = start()
    cloud.delete("a")
    gate = Gate(cloud, "send", "B")
    cloud.conductor.migrate_instance(Context(), "b", live=True, node="A")
    assert gate.reached.wait(60)
    fall_silent(cloud, "A")
    reaches(cloud, "A", "evacuating")
    cases = cloud.services["conductor"].core.recoverer
    wait_until(lambda: cases.look() or next(iter(cases._read().by_node.values())).tries > 1)
    gate.open.set()
    reaches(cloud, "A", "done")
    assert cloud.settled("b").node != "A"


@pytest.mark.long
def test_an_evacuation_that_the_drivers_fail_is_stranded(start):
    cloud = start()
    failing(cloud, "create", "rest")
    fall_silent(cloud, "A")
    reaches(cloud, "A", "stranded", "no create today")


@pytest.mark.long
def test_a_node_whose_only_instance_cannot_be_evacuated_stays_on(start):
    cloud = start()
    cloud.conductor.resize_instance(Context(), "a", Sizing(resources={"VCPU": 3}))
    assert cloud.settled("a").state == "verify"
    fall_silent(cloud, "A")
    reaches(cloud, "A", "held", "would be rebuilt")


@pytest.mark.long
def test_nothing_is_powered_off_just_after_the_broker_was_lost(start, tmp_path):
    cloud = start(settle_time=1e-3)
    cloud.bus.outage.failed("it is away")
    fall_silent(cloud, "A")
    reaches(cloud, "A", "held", "been without its broker")
    cloud.bus.outage.ended()
    reaches(cloud, "A", "done")


@pytest.mark.long
def test_nodes_that_are_disabled_or_answer_or_would_gain_nothing_stay_on(start, tmp_path):
    cloud = start()
    cloud.scheduler.disable_node(Context(), "A")
    cloud.delete("c")
    cloud.build("local", LOCAL, force=["C"])
    fall_silent(cloud, "A", "C")
    fall_silent(cloud, "B", "X", stop=False)
    for name, reason in zip("ABCX", ("disabled", "agent answers", "would be rebuilt", "no fence device"), strict=True):
        reaches(cloud, name, "held", reason)
    assert powered_off(tmp_path) == []


@pytest.mark.long
def test_a_stranded_instance_leaves_once_there_is_room(start):
    cloud = start(fleet("X", cpus=1))
    fall_silent(cloud, "A")
    reaches(cloud, "A", "stranded", "a: no node has room")
    cloud.delete("b")
    reaches(cloud, "A", "done")
    assert cloud.settled("a").node == "B"


def test_it_is_off_by_default(start, tmp_path):
    cloud = start(enabled=False)
    fall_silent(cloud, "A")
    cloud.services["conductor"].core.recoverer.look()
    assert cloud.conductor.get_recoveries(Context()) == []
    reboot(cloud, "A")
    assert wait_until(lambda: (found := cloud.instance("a")).state != "active" and found).state == "stopped"
    with pytest.raises(InvalidInput, match="needs fence_devices"):
        cloud.reload("conductor", {"recovery": {"enabled": True, "fence_devices": ""}})


def test_only_a_guest_that_the_reboot_stopped_starts_again(start):
    cloud = start()
    cloud.conductor.stop_instance(Context(), "c")
    cloud.settled("c")
    cloud.stop("conductor")
    driver(cloud, "B").end(driver(cloud, "B").guests()[0].claim)
    wait_until(lambda: cloud.scheduler.get_node(Context(), "B").claims[0].power == "stopped")
    cloud.stop("A", "B", "C")
    for name in "CBA":
        reboot(cloud, name)
    cloud.start_conductor()
    wait_until(lambda: running(cloud, "A") == [True] and cloud.instance("b").state == "stopped")
    assert (running(cloud, "B"), running(cloud, "C")) == ([False], [False])


@pytest.mark.long
def test_a_frozen_node_is_powered_off_through_its_bmc_and_its_instance_rebuilt(tmp_path, rabbitmq, postgresql):
    with bmc(tmp_path) as options:
        settings = {
            "DEFAULT": {"report_interval": 1, "service_down_time": 8, "debug": True},
            "conductor": {"call_timeout": 3, "watch_interval": 0.5},
            "recovery": {"enabled": True, "fence_devices": device_file(tmp_path, options, {"A": {}}), "settle_time": 0},
            "simulated": {"pool_path": tmp_path / "pools"},
        }
        with Deployment(tmp_path, rabbitmq.new_url(), postgresql.new_url(), settings) as cloud:
            for kind in ("scheduler", "conductor"):
                cloud.add(kind)
            host, _ = (cloud.add("agent", name, fleet(name)) for name in "AB")
            cloud.ready(2)
            words = "instance", "create", "web", "--vcpus", 1, "--disk", 1, "--force-node", "A", "--wait"
            assert roost(*words, env=cloud.env).returncode == 0
            (tmp_path / "pid").write_text(str(host.process.pid))
            host.process.send_signal(signal.SIGSTOP)
            wait_until(lambda: [each["state"] for each in cloud.api.get("recoveries")] == ["done"], 180)
            web = cloud.api.get("instances", "web")
            assert (host.process.wait(10), web["node"], web["state"]) == (-signal.SIGKILL, "B", "active")
            assert PASSWORD not in cloud.daemons["conductor"].log + (tmp_path / "arguments").read_text()
