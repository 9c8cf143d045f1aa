"""`roost nova shadow` on a real broker. A Roost with another nova.conf stands for nova-scheduler and Placement."""

import contextlib
import json
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import kombu
import pytest

from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.trial import tap
from roost.sched.nova.trial.shadow import Shadow
from roost.testing.cloud import wait_until
from tests.rig.ledger import new_id
from tests.rig.ports import free_port
from tests.rig.servers import end
from tests.sched.nova.mock_nova import STOCK, MockNova, ago, group_of, obj, topology
from tests.sched.nova.trial.running_shadow import RunningShadow

pytestmark = [pytest.mark.servers, pytest.mark.long]

ISOLATING = {"filter_scheduler": {"enabled_filters": "AggregateMultiTenancyIsolation"}}


@pytest.fixture
def start(nova_with, rabbitmq):
    """Gives the Nova, and a function that starts a shadow of it."""

    def start(settings=None):
        nova = nova_with({"DEFAULT": {"transport_url": rabbitmq.new_url()}} | (settings or {}), refresh_interval=0.1)
        stack.callback(nova.transport.cleanup)

        def shadow(*words, **sections):
            return stack.enter_context(RunningShadow(nova.folder, nova.conf_with(**sections), *words))

        return nova, shadow

    with contextlib.ExitStack() as stack:
        yield start


def refuse(nova, cell="cell0", **request):
    """A call that is refused, and what Nova's conductor then logs."""
    instance, request_id = request.setdefault("instances", [new_id()])[0], f"req-{new_id()}"
    message = nova.refusal(request_id=request_id, **request)
    action = nova.insert(cell, "instance_actions", request_id=request_id, instance_uuid=instance)
    nova.insert(cell, "instance_actions_events", action_id=action, event="conductor", result="Error", details=message)


def queues(rabbitmq, nova):
    """The shadows' queues, with how many copies each holds."""
    host = nova.sections["DEFAULT"]["transport_url"].rpartition("/")[2]
    command = [rabbitmq.BIN / "rabbitmqctl", "-q", "list_queues", "-p", host, "name", "messages", "--formatter", "json"]
    listed = json.loads(subprocess.run(command, env=rabbitmq.env, capture_output=True, check=True).stdout)
    return [each["messages"] for each in listed if each["name"].startswith(tap.QUEUE_PREFIX)]


def test_with_the_same_rules_a_busy_and_nearly_full_cloud_shows_no_difference(start):
    nova, shadow = start()
    moved, evacuated = nova.add_server("moved", "a"), nova.add_server("evacuated", "a")
    running, group = shadow("--all", "-f", "json"), group_of("anti-affinity")
    own_cell = {"cell": obj(uuid=nova.cells["cell1"])}
    nova.select([evacuated], ignore_hosts=["a"], destination=own_cell)
    nova.view("DELETE", f"/allocations/{moved}")
    nova.select([moved], destination=own_cell)
    nova.select([new_id(), new_id()], group=group)
    refuse(nova, flavor={"vcpus": 9})
    running.rows(4)

    def boot(_):
        instance, request_id = new_id(), f"req-{new_id()}"
        try:
            nova.select([instance], request_id)
        except Exception as refusal:
            action = nova.insert("cell0", "instance_actions", request_id=request_id, instance_uuid=instance)
            nova.insert("cell0", "instance_actions_events", action_id=action, result="Error", details=str(refusal))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(boot, range(8)))
    rows = running.rows(12)
    assert [row["verdict"] for row in rows] == ["agree"] * 12, rows
    assert (rows[0]["nova_hosts"], sorted(rows[2]["nova_hosts"]), rows[3]["nova_hosts"]) == (["b"], ["a", "b"], [])
    assert sum(bool(row["nova_hosts"]) for row in rows[4:]) == 3
    assert all(row["nova_s"] >= 0 and row["roost_s"] > 0 for row in rows)
    running.process.send_signal(signal.SIGINT)
    assert running.process.wait(30) == 0
    assert running.rows(13)[-1]["agree"] == 12
    assert running.err.read_text() == "Following nova-scheduler, with 2 hosts. Ctrl-C stops, and sums up.\n"


def test_each_kind_of_difference_is_reported_with_its_cause_and_nothing_is_claimed(start):
    nova, shadow = start()
    nova.add_aggregate("private", ["a"], filter_tenant_id="other")
    strict = shadow("--calls", "3", **ISOLATING)
    nova.allocate(filler := new_id(), "b", {"VCPU": 4})
    nova.select([first := new_id()])
    nova.select([second := new_id()], destination={"host": "a"})
    nova.select([third := new_id()], destination={"host": "b"})
    assert strict.process.wait(60) == 1
    text = strict.out.read_text()
    lines = text.splitlines()
    assert re.fullmatch(rf".* breaks-rule req-\S+ server {first}, flavor small", lines[0])
    assert re.fullmatch(r"    Nova: a in [0-9.]+ m?s\. Roost: b in [0-9.]+ m?s\.", lines[1])
    assert lines[2] == "    Nova's choice, a, is kept for other projects"
    assert re.fullmatch(rf".* roost-refuses req-\S+ server {second}, flavor small", lines[3])
    assert lines[6:7] == ["3 calls: 1 agree, 1 roost-refuses, 1 breaks-rule."]
    assert third not in text
    held = nova.view("GET", f"/resource_providers/{nova.nodes['b']}/allocations")["allocations"]
    assert held.keys() == {filler, third}


def test_a_refusal_of_novas_alone_is_a_difference(start):
    nova, shadow = start(ISOLATING)
    nova.add_aggregate("private", ["a", "b"], filter_tenant_id="other")
    nova.announce()
    lenient = shadow("--calls", "1", "-f", "json", filter_scheduler={"enabled_filters": "ComputeFilter"})
    refuse(nova, instances=[instance := new_id()])
    [row, total] = lenient.rows(2)
    assert (row["verdict"], row["servers"], len(row["roost_hosts"])) == ("nova-refuses", [instance], 1)
    assert (total["nova-refuses"], lenient.process.wait(30), nova.held(instance)) == (1, 1, {})


def test_what_happens_before_the_cloud_is_read_is_no_difference(start):
    """The shadow is stopped for a moment, in which the guest takes its pins and another server has left."""
    nova, shadow = start()
    nova.add_host("p", stock=STOCK | {"PCPU": 2}, numa_topology=topology({}))
    shelved = nova.add_server("shelved", None, "shelved_offloaded")
    nova.insert("cell1", "migrations", instance_uuid=shelved, status="error", updated_at=ago(9000))
    running = shadow("--all", "-f", "json")
    running.process.send_signal(signal.SIGSTOP)
    nova.select(specs={"hw:cpu_policy": "dedicated"})
    nova.update_node("p", "numa_topology", topology({"pinned_cpus": [2, 3], "memory_usage": 1024}))
    nova.select([shelved], destination={"cell": obj(uuid=nova.cells["cell1"])})
    running.process.send_signal(signal.SIGCONT)
    assert [row["verdict"] for row in running.rows(2)] == ["agree", "agree"]


def test_at_the_end_a_difference_is_not_lost_behind_a_call_whose_answer_never_shows(start):
    nova, _ = start()
    nova.add_aggregate("private", ["a", "b"], filter_tenant_id="other")
    with Shadow(read_nova_conf([str(nova.conf_with(**ISOLATING))])) as strict:
        nova.refusal(flavor={"vcpus": 9})
        nova.select()
        wait_until(lambda: [each.is_read and bool(each.watched.nodes) for each in strict._waiting()] == [False, True])
        strict.stop()
        assert [each.verdict for each in strict.comparisons()] == ["unseen", "roost-refuses"]


def test_it_stops_by_itself_after_a_time_and_fails_where_no_scheduler_listens(start, rabbitmq):
    nova, shadow = start()
    idle = shadow("--for", "1s")
    assert (idle.process.wait(60), idle.out.read_text().splitlines()[0]) == (0, "0 calls.")
    url = rabbitmq.new_url()
    with kombu.Connection(url.replace("rabbit", "amqp", 1)) as broker:
        broker.channel().exchange_declare(nova.exchange, "topic", auto_delete=False)
    alone = shadow("--for", "1s", DEFAULT={"transport_url": url})
    assert (alone.process.wait(60), "no nova-scheduler listens" in alone.err.read_text()) == (1, True)


def test_a_cell_that_only_the_shadow_cannot_read_is_no_difference(start):
    nova, _ = start()
    with Shadow(read_nova_conf([str(nova.conf_with(database={"connection": "unknown://user@host/db"}))])) as blind:
        nova.select()
        wait_until(lambda: [each.is_read and bool(each.watched.nodes) for each in blind._waiting()] == [True])
        blind.stop()
        assert (list(blind.comparisons()), blind.skipped) == ([], 1)


def test_a_frozen_shadow_holds_a_bounded_queue_and_a_killed_one_none(start, rabbitmq):
    nova, shadow = start()
    running = shadow()
    running.process.send_signal(signal.SIGSTOP)
    for _ in range(tap.MAX_COPIES + 3 * tap.PREFETCH):
        nova.client.cast({}, "update_instance_info")
    assert nova.hosts_for(1, destination={"host": "a"}) == ["a"]
    [held] = queues(rabbitmq, nova)
    assert 0 < held <= tap.MAX_COPIES + tap.PREFETCH
    end(running.process, signal.SIGKILL)
    wait_until(lambda: queues(rabbitmq, nova) == [])
    assert nova.hosts_for(1, destination={"host": "b"}) == ["b"]


def test_it_outlives_a_lost_connection_and_messages_that_make_no_sense(start, rabbitmq):
    nova, shadow = start()
    running = shadow("--all", "-f", "json")
    host = nova.sections["DEFAULT"]["transport_url"].rpartition("/")[2]
    rabbitmq.control("close_all_connections", "-p", host, "a test")
    wait_until(lambda: "broker is available again" in running.err.read_text())
    nova.refusal(flavor={"vcpus": "two"})
    nova.select()
    assert running.rows(1)[0]["verdict"] == "agree"
    assert "Roost would refuse a call" in running.err.read_text()
    running.process.terminate()
    assert running.process.wait(30) == 1
    assert running.rows(2)[-1]["deaf_s"] > 0


def test_a_broker_that_is_not_novas_is_named(tmp_path, cli, rabbitmq):
    for name, url, words in (
        ("closed", f"rabbit://nova:secret@127.0.0.1:{free_port()}/", "cannot use Nova's broker"),
        ("empty", rabbitmq.new_url(), "so this is not Nova's virtual host"),
        ("fake", "fake:/", "needs RabbitMQ"),
    ):
        (tmp_path / name).mkdir()
        ran = cli(None, "nova", "shadow", MockNova(tmp_path / name, {"DEFAULT": {"transport_url": url}}).conf)
        assert (ran.status > 0, words in ran.err, "secret" in ran.err) == (True, True, False), ran.err
