"""Real daemons on a RabbitMQ cluster that loses a member."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from roost.testing import wait_until
from tests.rig.broker_cluster import BrokerCluster
from tests.rig.deployment import Deployment, roost
from tests.system.test_outages import health

SETTINGS = {"DEFAULT": {"report_interval": 2, "service_down_time": 20}, "conductor": {"call_timeout": 3}}
WAIT_S = 90


def connections(daemons, member):
    sockets = (each for daemon in daemons for each in psutil.Process(daemon.process.pid).net_connections())
    return sum(each.status == psutil.CONN_ESTABLISHED and each.raddr.port == member.port for each in sockets)


@pytest.mark.long
@pytest.mark.servers
@pytest.mark.timeout(600)
def test_builds_go_on_when_a_member_is_killed(tmp_path):
    with BrokerCluster() as cluster:
        vhost = cluster.new_vhost()
        with Deployment(tmp_path, cluster.url(vhost), f"sqlite:///{tmp_path}/db", SETTINGS) as cloud:
            cloud.add("scheduler")
            cloud.add("conductor")
            for name in "AB":
                cloud.add("agent", name, {"nodes": [{"name": name, "resources": {"VCPU": 10_000}}]})
            cloud.ready(nodes=2)
            daemons, accepted, enough = cloud.daemons.values(), [], threading.Event()

            def keep_building():
                while not enough.wait(0.2):
                    body = {"name": f"v{len(accepted)}", "resources": {"VCPU": 1}}
                    accepted.extend(each["id"] for each in cloud.api.post("instances", body=body))

            def states(keys):
                found = {each["id"]: each["state"] for each in cloud.api.get_all("instances")}
                return {found.get(key) for key in keys}

            def builds_go_on():
                count = len(accepted) + 10
                wait_until(lambda: building.done() or len(accepted) >= count, WAIT_S)
                wait_until(lambda: states(accepted[:count]) <= {"active", "error"}, WAIT_S)

            with ThreadPoolExecutor(1) as pool:
                building = pool.submit(keep_building)
                try:
                    builds_go_on()
                    # Daemons choose their members at random, and a queue's leader is where its consumer connected.
                    max(cluster.members, key=lambda member: connections(daemons, member)).stop(signal.SIGKILL)
                    builds_go_on()
                finally:
                    enough.set()
            building.result()
            wait_until(lambda: states(accepted) <= {"active", "error"}, WAIT_S)
            assert states(accepted) == {"active"}

            # A node that was not heard since the kill would have gone down by the time that this one does.
            cloud.add("agent", "late", {"nodes": [{"name": "late", "resources": {"VCPU": 1}}]})
            cloud.ready(nodes=3)
            audit = roost("audit", env=cloud.env)
            assert audit.returncode == 0, audit.stdout + audit.stderr
            cloud.daemons["late"].process.kill()
            scheduler = cloud.daemons["scheduler"]
            wait_until(lambda: "a node is down node=late" in scheduler.log, WAIT_S)
            assert scheduler.log.count("is down") == 1
            nodes = cloud.api.get("nodes")
            assert {node["name"]: node["state"] for node in nodes} == {"A": "up", "B": "up", "late": "down"}
            assert sum(node["used"].get("VCPU", 0) for node in nodes) == len(accepted)

            wait_until(lambda: [health(url) for url in cloud.urls.values()] == [200, 200], WAIT_S)
            wait_until(lambda: all(daemon.log.count("messaging the broker is") % 2 == 0 for daemon in daemons), WAIT_S)
            for daemon in daemons:
                assert "Traceback" not in daemon.log
                assert "No calling threads" not in daemon.log
