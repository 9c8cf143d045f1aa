"""The whole flow as separate processes on RabbitMQ, for each database and each kind of concurrency."""

import json
import shlex
import signal

import pytest

from roost.testing import wait_until
from tests.rig.deployment import Deployment, roost

FLEET = {"nodes": [{"name": "cn-{n}", "count": 3, "resources": {"VCPU": 4, "MEMORY_MB": 4096}}]}


@pytest.mark.long
@pytest.mark.parametrize("concurrency", ["eventlet", "threading"])
def test_build_refuse_restart_delete(rabbitmq, database_url, concurrency, tmp_path):
    with Deployment(tmp_path, rabbitmq.new_url(), database_url, env={"ROOST_CONCURRENCY": concurrency}) as cloud:
        cloud.start_all(FLEET, nodes=3)
        created = roost(*shlex.split("instance create web --vcpus 3 --count 3 --wait -f json"), env=cloud.env)
        built = json.loads(created.stdout)
        assert {(each["state"], each["node"]) for each in built} == {("active", f"cn-{n}") for n in (1, 2, 3)}

        cloud.daemons["scheduler"].stop(signal.SIGKILL)
        cloud.daemons["scheduler"].start().expect()
        refused = roost(*["instance", "create", "big", "--vcpus", "2", "--wait"], env=cloud.env)
        assert refused.returncode == 1
        assert "is short of 1 VCPU" in refused.stderr

        assert roost("instance", "delete", "web-1", "big", "--wait", env=cloud.env).returncode == 0
        assert sorted(node["used"]["VCPU"] for node in cloud.api.get("nodes")) == [0, 3, 3]
        assert cloud.api.get("audit")["differences"] == []

        for daemon in cloud.daemons.values():
            daemon.process.terminate()
        for daemon in cloud.daemons.values():
            assert daemon.process.wait(60) == 0
            story = [line for line in daemon.log.splitlines() if built[1]["id"] in line]
            assert any(built[1]["request_id"] in line and built[1]["claim"] in line for line in story), daemon.log
            assert "Traceback" not in daemon.log
            assert "secret" not in daemon.log


@pytest.mark.long
def test_a_waiting_request_outlives_killed_daemons_and_is_started_by_the_schedulers_cast(rabbitmq, mariadb, tmp_path):
    settings = {"conductor": {"watch_interval": 3600}, "queue": {"preemption_notice": 0}}
    with Deployment(tmp_path, rabbitmq.new_url(), mariadb.new_url(), settings) as cloud:
        cloud.start_all(FLEET, nodes=3)

        def create(name, **fields):
            return cloud.api.post("instances", body={"name": name, "resources": {"VCPU": 4}, **fields})

        def reach(name, state):
            wait_until(lambda: cloud.api.get("instances", name)["state"] == state)

        create("loose", count=3, preemptible=True)
        reach("loose-3", "active")
        create("firm", count=3)
        reach("firm-3", "active"), reach("loose-1", "preempted")
        create("patient", queue=True)
        reach("patient", "waiting")
        for name in ("scheduler", "conductor"):
            cloud.daemons[name].stop(signal.SIGKILL)
            cloud.daemons[name].start().expect()
        cloud.api.delete("instances", "firm-1")
        reach("patient", "active")
        assert not any("Traceback" in daemon.log for daemon in cloud.daemons.values())
