"""Daemons whose broker or database is away, and what systemd sees of them."""

import re
import shlex
import signal
import subprocess
import time
import urllib.error
import urllib.request

import pytest

from roost.common.errors import RoostError
from roost.testing import wait_until
from tests.rig.deployment import BIN, Daemon, Deployment, roost
from tests.rig.needs import ROOT
from tests.rig.relay import Relay


def health(url):
    try:
        return urllib.request.urlopen(f"{url}/healthcheck").status
    except urllib.error.HTTPError as error:
        return error.code


def one_node(name):
    return {"nodes": [{"name": name, "resources": {"VCPU": 4}}]}


@pytest.mark.long
def test_an_outage_is_one_line_and_marks_no_node_down(rabbitmq, postgresql, tmp_path):
    settings = {"DEFAULT": {"report_interval": 2, "service_down_time": 5}}
    with Relay(rabbitmq.port) as broker, Relay(postgresql.port) as database:
        urls = broker.before(rabbitmq.new_url()), database.before(postgresql.new_url())
        with Deployment(tmp_path, *urls, settings, {"WATCHDOG_USEC": "1000000"}) as cloud:
            broker.blocked = database.blocked = True
            scheduler, conductor = cloud.add("scheduler"), cloud.add("conductor")
            agent = cloud.add("agent", fleet={"nodes": [{"name": "A", "resources": {"VCPU": 4}}]})
            wait_until(lambda: all("the database is unavailable" in each.log for each in (scheduler, conductor)))
            wait_until(lambda: "the broker is unavailable" in agent.log)
            agent.expect("WATCHDOG=1")
            broker.blocked = database.blocked = False
            cloud.ready(nodes=1)
            assert [each.log.count("the database is") for each in (scheduler, conductor)] == [2, 2]
            assert agent.log.count("the broker is") == 2
            assert [health(url) for url in cloud.urls.values()] == [200, 200]

            # The agent stays frozen, so only forgiveness of the outage can keep its node up.
            wait_until(lambda: cloud.api.get("nodes")[0]["state"] == "up")
            database.blocked = True
            database.cut()
            assert [health(url) for url in cloud.urls.values()] == [503, 503]
            agent.process.send_signal(signal.SIGSTOP)
            with pytest.raises(RoostError, match="the database is unavailable"):
                cloud.api.get("instances")
            time.sleep(6)
            database.blocked = False
            assert cloud.api.get("nodes")[0]["state"] == "up"
            agent.process.send_signal(signal.SIGCONT)

            examined = roost("doctor", "--config-file", tmp_path / "conductor.conf")
            assert (examined.returncode, examined.stdout.count(" ok ")) == (0, 7), examined.stdout
            broker.blocked = True
            broker.cut()
            wait_until(lambda: health(cloud.urls["scheduler"]) == 503)
            examined = roost("doctor", "--config-file", tmp_path / "conductor.conf")
            assert (examined.returncode, "start RabbitMQ" in examined.stdout) == (1, True), examined.stdout
            for daemon in (scheduler, conductor, agent):
                daemon.process.terminate()
            for daemon in (scheduler, conductor, agent):
                daemon.expect("STOPPING=1")
            for daemon in (scheduler, conductor, agent):
                assert daemon.process.wait(40) == 0
                assert "Traceback" not in daemon.log
                assert "secret" not in daemon.log


@pytest.mark.long
def test_idle_daemons_follow_the_broker_at_any_log_level(rabbitmq, tmp_path):
    url = rabbitmq.new_url()
    vhost = url.rpartition("/")[2]
    with Relay(rabbitmq.port) as broker, Deployment(tmp_path, broker.before(url), f"sqlite:///{tmp_path}/db") as cloud:
        for level in ("DEBUG", "WARN", "CRITICAL"):
            idle = {"default_log_levels": f"oslo.messaging={level}", "report_interval": 3600}
            cloud.add("scheduler", f"scheduler-{level}", settings={"DEFAULT": idle})
            if level != "DEBUG":
                settings = {"DEFAULT": idle, "conductor": {"watch_interval": 3600}}
                cloud.add("conductor", "conductor" if level == "WARN" else f"conductor-{level}", settings=settings)
            if level == "CRITICAL":  # it gets no hint from the library, and has only the permissions of the manual
                for line in re.findall(r"^rabbitmqctl (.*)", (ROOT / "docs/security.md").read_text(), re.MULTILINE):
                    rabbitmq.control(*shlex.split(line.replace("-p roost", f"-p {vhost}")))
                confined = {"transport_url": cloud.transport_url.replace("guest:guest", "cn1:PASSWORD")}
                cloud.add("agent", "cn1", one_node(level), {"DEFAULT": idle | confined})
            else:
                cloud.add("agent", f"agent-{level}", one_node(level), {"DEFAULT": idle})
        cloud.ready(nodes=3)

        def in_outage():
            return {daemon.log.count("messaging the broker is") % 2 == 1 for daemon in cloud.daemons.values()}

        def healths():
            return {health(url) for url in cloud.urls.values()}

        wait_until(lambda: in_outage() == {False} and healths() == {200})
        for daemon in cloud.daemons.values():  # on a loaded machine the broker can be too slow for the probe
            causes = re.findall(r"messaging the broker is unavailable; retrying cause=(.*)", daemon.log)
            assert all("a message within" in cause for cause in causes)
        broker.blocked = True
        broker.cut()
        wait_until(lambda: in_outage() == {True}, 90)
        assert healths() == {503}
        broker.blocked = False
        wait_until(lambda: in_outage() == {False} and healths() == {200})
        for name, daemon in cloud.daemons.items():
            assert "DEBUG" in name or "impl_rabbit" not in daemon.log
            assert "guest:guest" not in daemon.log and "PASSWORD" not in daemon.log


@pytest.mark.long
def test_two_schedulers_forgive_an_outage_once(rabbitmq, tmp_path):
    settings = {"DEFAULT": {"report_interval": 2, "service_down_time": 10}}
    with (
        Relay(rabbitmq.port) as broker,
        Deployment(tmp_path, broker.before(rabbitmq.new_url()), f"sqlite:///{tmp_path}/db", settings) as cloud,
    ):
        schedulers = [cloud.add("scheduler", name) for name in ("one", "two")]
        cloud.add("conductor")
        cloud.add("agent", "alive", one_node("alive"))
        dead = cloud.add("agent", "dead", one_node("dead"))
        cloud.ready(nodes=2)

        def node_lines():
            return [line for each in schedulers for line in re.findall(r"a node is \w+ node=\w+", each.log)]

        dead.stop(signal.SIGKILL)
        wait_until(node_lines)
        broker.blocked = True
        broker.cut()
        wait_until(lambda: all("the broker is unavailable" in each.log for each in schedulers))
        time.sleep(10)  # longer than a node may be silent
        broker.blocked = False
        wait_until(lambda: {health(url) for url in cloud.urls.values()} == {200})
        for _ in range(10):
            assert {node["name"]: node["state"] for node in cloud.api.get("nodes")}["dead"] == "down"
            time.sleep(0.3)
        dead.start()
        wait_until(lambda: len(node_lines()) > 1)
        assert sorted(node_lines()) == ["a node is back node=dead", "a node is down node=dead"]


@pytest.mark.parametrize(
    ("daemon", "text", "status", "said"),
    [
        ("scheduler", "", 0, "is valid"),
        ("scheduler", "[filter_scheduler]\nram_weight_multiplier = much", 2, "ram_weight_multiplier"),
        ("conductor", "[conductor]\nbind = 8774", 2, "[conductor] bind"),
        ("agent", "[agent]\ndriver = libvrt", 2, "did you mean libvirt?"),
    ],
)
def test_validate_config(daemon, text, status, said, tmp_path):
    path = tmp_path / "roost.conf"
    path.write_text(f"[DEFAULT]\ntransport_url = fake:/\n[database]\nconnection = sqlite:///{tmp_path}/db\n{text}")
    command = [BIN / f"roost-{daemon}", "--config-file", path, "--validate-config"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, said in done.stdout + done.stderr, "Traceback" in done.stderr) == (status, True, False)
    assert list(tmp_path.iterdir()) == [path]


def test_a_daemon_refuses_a_database_without_the_schema_and_says_what_to_run(tmp_path, cli):
    path = tmp_path / "roost.conf"
    path.write_text(f"[DEFAULT]\ntransport_url = fake:/\n[database]\nconnection = sqlite:///{tmp_path}/db\n")
    daemon = Daemon(["roost-scheduler", "--config-file", path], tmp_path / "log").start()
    assert daemon.process.wait(60) == 1
    assert "run `roost db sync`" in daemon.log

    def schema_finding():
        findings = cli(None, "upgrade", "check", "--config-file", path, "-f", "json").json
        return next(finding["result"] for finding in findings if finding["check"] == "schema")

    assert schema_finding() == "warning"
    assert cli(None, "db", "sync", "--config-file", path).status == 0
    assert schema_finding() == "ok"
