"""The kinds of settings that Kolla-Ansible, OpenStack-Ansible and nova-operator write, on real servers."""

import contextlib
import subprocess
from types import SimpleNamespace

import oslo_messaging
import pytest
import sqlalchemy as sa

from roost.common.errors import Unavailable
from roost.sched.nova.db.databases import NovaDatabase
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.transport import rpc_transport
from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.rig.certificates import issue
from tests.rig.deployment import BIN, Deployment
from tests.rig.ports import free_port
from tests.rig.queues import queues_of
from tests.rig.servers import MariaDB, RabbitMQ
from tests.rig.settings import merged
from tests.sched.nova.mock_nova import MockNova

pytestmark = [pytest.mark.long, pytest.mark.servers]

QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
STREAM = QUORUM | {"use_queue_manager": True, "rabbit_stream_fanout": True, "rabbit_qos_prefetch_count": 1}
NOWHERE = "/proc/nowhere"
"""A folder that no user can make."""


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    server = RabbitMQ()
    server.tls_port = free_port()
    server.authority, certificate = issue(tmp_path_factory.mktemp("tls"))
    server.extra_config = f"listeners.ssl.1 = 127.0.0.1:{server.tls_port}\n"
    server.extra_config += "".join(f"ssl_options.{part} = {certificate}\n" for part in ("certfile", "keyfile"))
    with server:
        yield server


def messaging(style, broker, plain_url):
    """The sections for one virtual host. A URL with two brokers has one that is down, under another name."""
    vhost = plain_url.rpartition("/")[2]
    cluster = f"rabbit://guest:guest@127.0.0.2:{free_port()},guest:guest@127.0.0.1:{broker.tls_port}/{vhost}"
    limits = {"rabbit_quorum_delivery_limit": 5, "rabbit_quorum_max_memory_bytes": 10**8, "hostname": vhost}
    url, rabbit = {
        "kolla": (cluster, STREAM | {"ssl": True, "ssl_ca_file": broker.authority, "heartbeat_in_pthread": False}),
        "ansible": (f"{cluster}?ssl=1&ssl_version=TLSv1_2&ssl_ca_file={broker.authority}", STREAM | limits),
        "operator": (f"{plain_url}?ssl=0", QUORUM | {"amqp_durable_queues": True}),
        "classic": (f"{plain_url}?use_queue_manager=1", {"use_queue_manager": True, "amqp_auto_delete": False}),
    }[style]
    rabbit = rabbit | {"kombu_failover_strategy": "round-robin"}
    return {
        "DEFAULT": {"transport_url": url},
        "oslo_messaging_rabbit": rabbit,
        "oslo_concurrency": {"lock_path": NOWHERE},
    }


@pytest.mark.parametrize("style", ["kolla", "ansible", "operator", "classic"])
def test_two_schedulers_on_one_machine_serve_with_these_settings_in_both_files(tmp_path, broker, cli, style):
    novas_url, own_url = broker.new_url(), broker.new_url()
    unused = {"DEFAULT": {"log_dir": NOWHERE, "state_path": NOWHERE, "use_journal": True}, "api": {"dhcp_domain": "''"}}
    nova = MockNova(tmp_path, merged(messaging(style, broker, novas_url), unused))
    own = merged(messaging(style, broker, own_url), {"nova": {"config_file": nova.conf, "refresh_interval": 3600}})
    with Deployment(tmp_path, own_url, f"sqlite:///{tmp_path}/db", own) as cloud:
        schedulers = [cloud.add("scheduler", name) for name in ("one", "two")]
        cloud.add("conductor")
        cloud.ready()
        nova.cloud = SimpleNamespace(token=cloud.token, view_url=cloud.urls["one"])
        transport = rpc_transport(read_nova_conf([str(nova.conf)]))
        target = oslo_messaging.Target(exchange=nova.exchange, topic="scheduler", version="4.5")
        nova.client = client = oslo_messaging.get_rpc_client(transport, target, timeout=60)
        nova.add_host("a")
        for name in ("one", "two"):
            nova.client = client.prepare(server=name)
            assert nova.hosts_for(1) == ["a"]

        # Each scheduler has a queue of its own for announcements, or its own place in their stream.
        fanouts = [queue for name, queue in queues_of(broker, novas_url).items() if "_fanout" in name]
        kinds = {"operator": [("quorum", 1)] * 2, "classic": [("classic", 1)] * 2}
        assert [kind for kind, _ in fanouts] == [kind for kind, _ in kinds.get(style, [("stream", 2)])]
        nova.add_aggregate("rack", ["a"])
        client.prepare(fanout=True).cast({}, "update_aggregates", aggregates=[])
        wait_until(lambda: [each["name"] for each in cloud.api.get("aggregates")] == ["nova:rack"], 60)
        transport.cleanup()

        found = [
            row["result"]
            for row in cli(None, "nova", "check", nova.conf, "-f", "json").json
            if row["check"] == "broker"
        ]
        assert found == ["warning"] * (style in ("kolla", "ansible")) + ["ok"]
        assert not [scheduler.log for scheduler in schedulers if "Traceback" in scheduler.log]


def test_validation_finds_a_certificate_that_novas_transport_lacks(tmp_path):
    nova = MockNova(
        tmp_path, {"DEFAULT": {"transport_url": f"rabbit://u:secret@127.0.0.1:1/?ssl=1&ssl_ca_file={NOWHERE}"}}
    )
    own = {"DEFAULT": {"transport_url": "fake:/"}, "nova": {"config_file": nova.conf}}
    path = write_config(tmp_path / "own.conf", own | {"database": {"connection": f"sqlite:///{tmp_path}/db"}})
    done = subprocess.run(
        [BIN / "roost-scheduler", "--config-file", path, "--validate-config"], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert done.stderr.endswith(
        f"Nova's configuration, [oslo_messaging_rabbit] ssl_ca_file: cannot read {NOWHERE}: No such file or directory\n"
    )


class TlsMariaDB(MariaDB):
    def command(self):
        self.authority, certificate = issue(self.folder)
        return [*super().command(), f"--ssl-cert={certificate}", f"--ssl-key={certificate}"]


def test_database_urls_with_parameters(tmp_path):
    def cipher(database):
        with database.reading() as connection:
            return connection.execute(sa.text("SHOW STATUS LIKE 'Ssl_cipher'")).one()[1]

    with TlsMariaDB() as server:
        url, stranger = server.new_url(), issue(tmp_path)[0]
        for query in (
            "charset=utf8&plugin=dbcounter&ssl_ca={ca}",
            "charset=utf8&ssl_verify_cert=true&ssl_ca={ca}",
            "read_default_file={options}",
        ):

            def trusting(authority, query=query):
                (options := tmp_path / "my.cnf").write_text(f"[client]\nssl-ca={authority}\nssl=1\n")
                return NovaDatabase(f"{url}?{query.format(ca=authority, options=options)}", "it")

            assert cipher(trusting(server.authority)), query
            with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
                cipher(trusting(stranger))
        database = trusting(stranger)
        stranger.unlink()
        with pytest.raises(Unavailable, match="cannot be loaded"):
            cipher(database)


def test_a_connection_that_was_closed_while_idle_is_made_again(mariadb):
    with contextlib.closing(NovaDatabase(mariadb.new_url(), "it")) as database:
        with database.reading() as connection:
            first = connection.scalar(sa.text("SELECT CONNECTION_ID()"))
        mariadb.execute(f"KILL {first}")
        with database.reading() as connection:
            assert connection.scalar(sa.text("SELECT CONNECTION_ID()")) != first
