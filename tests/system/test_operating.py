"""Audits, restores, events, notifications and metrics."""

import shutil
import subprocess
import urllib.request

import oslo_messaging
import pytest
from prometheus_client.parser import text_string_to_metric_families

from roost.common.context import Context
from roost.testing import wait_until
from tests.rig.backups import copy_sqlite

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}


def kinds(ran):
    return sorted(difference["kind"] for difference in ran.json["differences"])


def test_an_audit_names_a_difference_and_fix_mends_it(local_cloud, cli):
    cloud = local_cloud(FLEET)
    claim = cloud.build("v", {"VCPU": 2}).claim
    loop = cloud.services["scheduler"].core.loop
    wait_until(lambda: loop.read(Context(), lambda cache: cache.claims[claim].state == "claimed"))
    loop.write(Context(), lambda cache: cache.remove(cache.claims[claim]))

    found = cli(cloud, "audit", "-f", "json")
    assert (found.status, kinds(found)) == (1, ["instance-without-claim", "not-in-ledger"])
    assert cli(cloud, "audit", "--fix").status == 0
    assert cloud.used("A") == {"VCPU": 2}
    assert "delete that instead" in cli(cloud, "audit", "--destroy", claim).err


@pytest.fixture
def backups(database_url, tmp_path, request):
    """The programs of docs/how-to/restore.md, for each database."""
    dump = tmp_path / "dump"

    def run(*command, **streams):
        subprocess.run(command, check=True, **streams)

    if database_url.startswith("sqlite"):
        path = database_url.removeprefix("sqlite:///")
        return lambda: copy_sqlite(path, dump), lambda: copy_sqlite(dump, path)
    if database_url.startswith("postgresql"):
        programs = request.getfixturevalue("postgresql").bin
        return (
            lambda: run(programs / "pg_dump", "--format=custom", f"--file={dump}", database_url),
            lambda: run(programs / "pg_restore", "--clean", "--single-transaction", f"--dbname={database_url}", dump),
        )
    login = ("--no-defaults", "-h127.0.0.1", f"-P{request.getfixturevalue('mariadb').port}", "-uroost", "-psecret")
    name = database_url.rpartition("/")[2]
    return (
        lambda: run("mariadb-dump", *login, "--single-transaction", f"--result-file={dump}", name),
        lambda: run("mariadb", *login, name, input=dump.read_bytes()),
    )


def test_after_a_restore_unknown_guests_stay_counted_and_running(local_cloud, cli, database_url, backups):
    back_up, restore = backups
    cloud = local_cloud(FLEET, database=database_url)
    cloud.build("known", {"VCPU": 1})
    back_up()
    cloud.stop("agent")
    agent = cloud.start_agent(FLEET, settings={"DEFAULT": {"report_interval": 0.2}})
    later = cloud.build("later", {"VCPU": 2})
    cloud.stop("conductor", "scheduler")
    restore()
    cloud.start_scheduler()
    cloud.start_conductor()

    wait_until(lambda: cloud.used("A") == {"VCPU": 3})
    found = cli(cloud, "audit", "--fix", "-f", "json")
    assert [(each["kind"], each["claim"]) for each in found.json["differences"]] == [
        ("claim-without-instance", later.claim)
    ]
    assert [guest.running for guest in agent.driver.guests()] == [True, True]
    assert cli(cloud, "audit", "--destroy", later.claim).status == 0
    assert cloud.used("A") == {"VCPU": 1}


def test_events_and_notifications_tell_the_same_story(local_cloud, cli):
    cloud = local_cloud(
        FLEET, {"DEFAULT": {"transport_url": "fake:/"}, "oslo_messaging_notifications": {"driver": "messagingv2"}}
    )
    heard = []

    class Listener:
        def info(self, context, publisher, kind, payload, metadata):
            heard.append((kind, payload["request_id"]))

    transport = oslo_messaging.get_notification_transport(cloud.conf)
    target = oslo_messaging.Target(topic="notifications")
    listener = oslo_messaging.get_notification_listener(transport, [target], [Listener()])
    listener.start()
    try:
        built = cloud.build("web", {"VCPU": 1})
        cloud.delete("web")
        story = cli(cloud, "instance", "events", "web", "-f", "json").json
        assert [event["what"] for event in story] == ["requested", "building", "active", "deleting", "deleted"]
        assert {event["request_id"] for event in story[:3]} == {built.request_id}
        table = cli(cloud, "instance", "events", "web").out.splitlines()
        assert [line.split()[2] for line in table[1:]] == ["create"] * 3 + ["delete"] * 2
        wait_until(lambda: len(heard) == 5)
        assert sorted(heard) == sorted((f"instance.{event['what']}", event["request_id"]) for event in story)
    finally:
        listener.stop()
        listener.wait()


def test_metrics_count_and_name_no_node_or_instance(local_cloud):
    cloud = local_cloud({"nodes": [{"name": "the-node", "resources": {"VCPU": 8}}]})
    cloud.build("the-instance", {"VCPU": 3})
    cloud.build("too-big", {"VCPU": 9})
    text = "".join(urllib.request.urlopen(f"{url}/metrics").read().decode() for url in (cloud.view_url, cloud.url))
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    expected = {
        ("roost_decision_seconds_count",): 2,
        ("roost_queue_depth",): 0,
        ("roost_refusals_total", "VCPU"): 1,
        ("roost_claim_changes_total", "reserved"): 1,
        ("roost_claim_changes_total", "lapsed"): 0,
        ("roost_capacity", "VCPU"): 8,
        ("roost_used", "VCPU"): 3,
        ("roost_nodes", "up"): 1,
        ("roost_instance_events_total", "error"): 1,
    }
    assert {key: values.get(key) for key in expected} == expected
    assert "the-node" not in text and "the-instance" not in text


def test_bash_completes_commands(cli):
    script = cli(None, "completion", "bash").out
    probe = 'COMP_WORDS=(roost instance cr); COMP_CWORD=2; _shtab_roost; echo "${COMPREPLY[@]}"'
    done = subprocess.run([shutil.which("bash"), "-c", f"{script}\n{probe}"], capture_output=True, text=True)
    assert done.stdout.split() == ["create"]
