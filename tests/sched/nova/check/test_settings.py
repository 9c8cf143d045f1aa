"""`roost nova check` finds the settings with which the scheduler would not start, or would get no call."""

import socket

import amqp
import oslo_messaging
import pytest

from roost.sched.nova import broker as connections
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.transport import rpc_transport
from tests.rig.ports import free_port
from tests.rig.queues import queues_of
from tests.sched.nova.mock_nova import MockNova

URL = "rabbit://nova:secret@127.0.0.1:1/"
DATABASE = "mysql+pymysql://nova:secret@127.0.0.1:1/api"
QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
STREAM = QUORUM | {"rabbit_stream_fanout": True}


def rabbit(url=URL, **options):
    return {"DEFAULT": {"transport_url": url, "control_exchange": "nova"}, "oslo_messaging_rabbit": options}


def connection(server, url):
    return amqp.Connection(f"127.0.0.1:{server.port}", virtual_host=url.rpartition("/")[2])


@pytest.fixture
def conf_with(tmp_path_factory):
    return lambda settings: str(MockNova(tmp_path_factory.mktemp("nova"), settings).conf)


@pytest.fixture
def check(conf_with, cli):
    """The details of the lines that have a result."""

    def run(settings, result="failed"):
        ran = cli(None, "nova", "check", conf_with(settings), "-f", "json")
        assert "secret" not in ran.out + ran.err
        assert ran.status == any(row["result"] == "failed" for row in ran.json)
        return [row["detail"] for row in ran.json if row["result"] == result]

    return run


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (rabbit("nova:secret@mq"), "transport_url must be like"),
        (rabbit("rabbit://nova:secret/1@127.0.0.1:1/"), "transport_url must be like"),
        (rabbit("rabbit://nova:1?secret=@127.0.0.1:1/x=y"), "transport_url must be like"),
        (rabbit("kafka://nova:secret@127.0.0.1:1/"), "needs the module confluent_kafka"),
        (rabbit("rabbit://"), "names no broker"),
        (rabbit(f"{URL}?tls=1"), "the parameter tls, which is no option"),
        (rabbit(f"{URL}?ssl=maybe"), "a parameter ssl that is not valid"),
        (rabbit(f"{URL}?ssl=1&ssl_version=TLSv9"), "this Python lacks: TLSv9"),
        (rabbit(ssl=True, ssl_ca_file="/nowhere/ca.pem"), "ssl_ca_file: cannot read /nowhere/ca.pem"),
        (rabbit(ssl=True, ssl_cert_file=__file__), "must be a PEM certificate and its key"),
        (rabbit(rabbit_ha_queues=True, **QUORUM), "rabbit_ha_queues needs rabbit_quorum_queue = false"),
        (rabbit(rabbit_stream_fanout=True), "needs rabbit_transient_quorum_queue"),
        (rabbit(rabbit_qos_prefetch_count=0, **STREAM), "rabbit_qos_prefetch_count above 0"),
        (rabbit(rpc_conn_pool_size=1, conn_pool_min_size=2), "conn_pool_min_size cannot be above"),
        (rabbit(heartbeat_rate=0), "heartbeat_rate cannot be 0"),
        (rabbit(kombu_compression="rar"), "not installed: rar"),
        *(({"upgrade_levels": {"scheduler": cap}}, "serves only version 4.5") for cap in ("4.4", "pike", "auto")),
        ({"api_database": {"connection": f"{DATABASE}?ssl_ca=/nowhere/ca.pem"}}, "(ssl_ca=/nowhere/ca.pem): No such"),
        ({"api_database": {"connection": f"{DATABASE}?sslmode=on"}}, "sslmode"),
        ({"api_database": {"connection": f"{DATABASE}?charset=klingon"}}, "does not know: klingon"),
        ({"api_database": {"connection": f"{DATABASE}?read_default_file={__file__}"}}, "cannot parse"),
        ({"api_database": {"connection": DATABASE.replace("secret", "my@secret")}}, "an @ too many"),
    ],
)
def test_a_setting_that_cannot_work(check, settings, words):
    [detail] = check(settings)
    assert words in detail


def test_settings_that_can(check):
    assert check({"upgrade_levels": {"scheduler": "4.5", "compute": "auto"}}) == []
    [detail] = check({"database": {"connection": "sqlite://u@h/cell0?read_default_file=/nowhere/my.cnf"}}, "warning")
    assert "/nowhere/my.cnf, which cannot be read" in detail


def test_a_broker_that_is_down_or_silent(check, monkeypatch):
    monkeypatch.setattr(connections, "ANSWER_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = ",".join(f"nova:secret@127.0.0.1:{port}" for port in (free_port(), silent.getsockname()[1]))
        down, hung = check(rabbit(f"rabbit://{hosts}/"))
    assert "refused" in down
    assert "timed out" in hung


@pytest.mark.long
def test_an_account_or_a_virtual_host_that_is_wrong(check, rabbitmq):
    url = rabbitmq.new_url()
    assert "ACCESS_REFUSED" in check(rabbit(url.replace(":guest", ":secret")))[0]
    assert "NOT_ALLOWED" in check(rabbit(f"{url}-other"))[0]
    assert ["there is no" in detail for detail in check(rabbit(url), "warning")] == [True, True]
    assert queues_of(rabbitmq, url) == {}
    with connection(rabbitmq, url) as broker, pytest.raises(amqp.NotFound):
        broker.channel().exchange_declare("nova", "topic", passive=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("novas", "others"),
    [
        (
            {},
            [
                (QUORUM, "failed", 3),
                ({"amqp_auto_delete": True}, "failed", 2),
                ({"amqp_durable_queues": True}, "warning", 2),
            ],
        ),
        (
            STREAM | {"rabbit_quorum_delivery_limit": 3},
            [
                ({}, "failed", 3),
                (STREAM, "failed", 1),
                (STREAM | {"rabbit_quorum_delivery_limit": 3, "rabbit_transient_queues_ttl": 5}, "failed", 1),
            ],
        ),
    ],
    ids=["classic", "quorum"],
)
def test_queues_are_compared_with_what_the_library_declared(check, conf_with, rabbitmq, novas, others):
    url = rabbitmq.new_url()
    transport = rpc_transport(read_nova_conf([conf_with(rabbit(url, **novas))]))
    target = oslo_messaging.Target(exchange="nova", topic="scheduler", server="old")
    server = oslo_messaging.get_rpc_server(transport, target, [])
    server.start()
    server.stop()  # it takes no more messages, and keeps its queues
    before = queues_of(rabbitmq, url).keys()
    assert check(rabbit(url, **novas)) == check(rabbit(url, **novas), "warning") == []
    for options, result, count in others:
        assert ["inequivalent arg" in detail for detail in check(rabbit(url, **options), result)] == [True] * count
    assert queues_of(rabbitmq, url).keys() == before
    server.wait()

    oslo_messaging.get_rpc_client(transport, target(server=None)).cast({}, "waits")
    transport.cleanup()
    assert "queue scheduler" in check(rabbit(url, **novas), "ok")[0]
    with connection(rabbitmq, url) as broker:
        assert broker.channel().basic_get("scheduler").delivery_info["redelivered"] is False
