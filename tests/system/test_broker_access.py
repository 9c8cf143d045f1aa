"""TLS to the broker, and the permissions for an agent that docs/security.md gives."""

import re
import shlex

import amqp
import pytest
import trustme

from roost.testing import wait_until
from tests.rig.deployment import Deployment
from tests.rig.needs import ROOT
from tests.rig.ports import free_port
from tests.rig.servers import RabbitMQ

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 4}}]}


@pytest.mark.long
def test_a_confined_agent_works_over_tls(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other-ca.pem")
    authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "broker.pem")
    broker = RabbitMQ()
    broker.extra_config = f"listeners.ssl.1 = 127.0.0.1:{port}\n" + "".join(
        f"ssl_options.{part} = {tmp_path}/broker.pem\n" for part in ("certfile", "keyfile")
    )
    with broker, Deployment(tmp_path, url := broker.new_url(), f"sqlite:///{tmp_path}/db") as cloud:
        vhost = url.rpartition("/")[2]
        for line in re.findall(r"^rabbitmqctl (.*)", (ROOT / "docs/security.md").read_text(), re.MULTILINE):
            broker.control(*shlex.split(line.replace("-p roost", f"-p {vhost}")))

        def trusting(name):
            return {
                "DEFAULT": {"transport_url": f"rabbit://cn1:PASSWORD@localhost:{port}/{vhost}"},
                "oslo_messaging_rabbit": {"ssl": True, "ssl_ca_file": tmp_path / name},
            }

        cloud.add("scheduler")
        cloud.add("conductor")
        cloud.add("agent", "cn1", FLEET, trusting("ca.pem"))
        cloud.ready(nodes=1)
        wary = cloud.add("agent", "wary", FLEET, trusting("other-ca.pem"))
        [built] = cloud.api.post("instances", body={"name": "v", "resources": {"VCPU": 1}})
        wait_until(lambda: cloud.api.get("instances", built["id"])["state"] == "active")
        wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in wary.log)

        for queue in ("roost-scheduler", "roost-scheduler-reports", "roost-conductor", "roost-agent.cn2"):
            with (
                amqp.Connection(f"127.0.0.1:{broker.port}", "cn1", "PASSWORD", virtual_host=vhost) as connection,
                pytest.raises(amqp.AccessRefused),
            ):
                connection.channel().basic_get(queue)
