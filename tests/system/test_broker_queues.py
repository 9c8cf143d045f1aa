"""The queues that Roost keeps on a real RabbitMQ, and how calls, replies and reports travel through them."""

import contextlib
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import amqp
import oslo_messaging
import pytest

from roost.common import bus, config, errors
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.clients.base import Client, rpc_call, rpc_cast
from roost.common.context import Context, Role
from roost.common.messaging import OsloBus, kombu_private, set_library_defaults
from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.rig.deployment import Deployment
from tests.rig.queues import queues_of
from tests.rig.relay import Relay
from tests.rig.servers import RabbitMQ

pytestmark = pytest.mark.long

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 4}}]}


class Desk(Client):
    topic = bus.SCHEDULER

    @rpc_call(Role.READER)
    def echo(self, context: Context, text: str, hold: bool = False) -> str: ...

    @rpc_cast(Role.READER)
    def note(self, text: str) -> None: ...


class Clerk:
    def __init__(self):
        self.held, self.notes, self.release = [], [], threading.Event()

    def echo(self, context, text, hold=False):
        if hold:
            self.held.append(text)
            self.release.wait()
        return text

    def note(self, context, text):
        self.notes.append(text)
        if text == "hold":
            self.release.wait()


class Site:
    """A virtual host, and the buses and servers on it."""

    def __init__(self, url, stack, folder):
        self.url, self.clerk, self._stack, self._folder = url, Clerk(), stack, folder

    def bus(self, url=None, **options):
        conf = config.load(["--config-file", str(write_config(self._folder / "bus.conf", {"DEFAULT": options}))])
        return self._stack.enter_context(contextlib.closing(OsloBus(conf, url or self.url)))

    def serve(self, name="one", **options):
        server = self.bus(**options).serve(bus.SCHEDULER, name, bus.Endpoint(Desk.methods, self.clerk))
        self._stack.callback(server.stop)
        return server

    def bare_transport(self):
        set_library_defaults()
        transport = oslo_messaging.get_rpc_transport(config.load([]), self.url, [errors.__name__])
        self._stack.callback(transport.cleanup)
        return transport


@pytest.fixture
def site(rabbitmq, tmp_path):
    with contextlib.ExitStack() as stack:
        yield (made := Site(rabbitmq.new_url(), stack, tmp_path))
        made.clerk.release.set()


def reply_queues(broker, url):
    return {name for name in queues_of(broker, url) if name.startswith("reply_")}


@pytest.mark.servers
@pytest.mark.timeout(600)
def test_each_daemon_has_one_quorum_queue_and_no_restart_leaves_more(tmp_path):
    shared = {"roost-agent", "roost-conductor", "roost-scheduler", "roost-scheduler-reports"}
    lasting = dict.fromkeys(
        shared | {"roost-agent.agent", "roost-conductor.conductor", "roost-scheduler.scheduler"}, "quorum"
    )
    with RabbitMQ() as broker, Deployment(tmp_path, url := broker.new_url(), f"sqlite:///{tmp_path}/db") as cloud:

        def kinds(*leaving_out):
            return {name: each.kind for name, each in queues_of(broker, url).items() if each.kind not in leaving_out}

        def build(name):
            [built] = cloud.api.post("instances", body={"name": name, "resources": {"VCPU": 1}})
            wait_until(lambda: cloud.api.get("instances", built["id"])["state"] == "active", 120)

        cloud.start_all(FLEET, nodes=1)
        build("first")
        assert kinds("classic") == lasting

        cloud.daemons["agent"].stop(signal.SIGKILL)
        cloud.daemons["agent"].start().expect()
        with contextlib.closing(OsloBus(url=url)) as client:
            AgentClient(client).report_now(Context())  # with no server named, through the shared queue
            assert len(SchedulerClient(client).get_nodes(Context())) == 1

        broker.stop(signal.SIGKILL)
        broker.start()
        wait_until(lambda: all(each.consumers for each in queues_of(broker, url).values()), 120)
        build("second")
        assert kinds("classic") == lasting

        for daemon in cloud.daemons.values():
            daemon.stop(signal.SIGKILL)
            assert "Traceback" not in daemon.log
        wait_until(lambda: kinds() == lasting)


def test_a_fanout_cast_reaches_every_server(site):
    for name in ("one", "two"):
        site.serve(name)
    target = oslo_messaging.Target(topic=bus.SCHEDULER, fanout=True)
    oslo_messaging.get_rpc_client(site.bare_transport(), target).cast({}, "note", text="all")
    wait_until(lambda: site.clerk.notes == ["all", "all"])


def test_a_call_passes_the_reports_that_wait_and_they_stay_with_the_broker(site, rabbitmq):
    site.serve()
    desk = Desk(site.bus())
    for text in ["hold", *map(str, range(50))]:
        desk.note(text)
    wait_until(lambda: site.clerk.notes)
    assert desk.echo(Context(), "größe") == "größe"
    oslo_messaging.get_rpc_client(site.bare_transport(), oslo_messaging.Target(topic=bus.SCHEDULER)).cast(
        {}, "note", text="bare"
    )
    wait_until(lambda: "bare" in site.clerk.notes)
    assert site.clerk.notes == ["hold", "bare"]
    site.clerk.release.set()
    wait_until(lambda: len(site.clerk.notes) == 52)


def test_reports_reach_a_scheduler_that_has_no_queue_for_them(site):
    target = oslo_messaging.Target(topic=bus.SCHEDULER, server="old")
    server = oslo_messaging.get_rpc_server(site.bare_transport(), target, [site.clerk])
    server.start()
    desk = Desk(site.bus())
    for text in "abc":
        desk.note(text)
    wait_until(lambda: sorted(site.clerk.notes) == list("abc"))
    assert desk.echo(Context(), "d") == "d"
    server.stop()
    server.wait()


def test_reports_arrive_from_a_user_who_may_not_use_the_default_exchange(site, rabbitmq):
    site.serve()
    rabbitmq.control("add_user", "reporter", "secret")
    rabbitmq.control("set_permissions", "-p", site.url.rpartition("/")[2], "reporter", *["^roost(-agent_.*)?$"] * 3)
    Desk(site.bus(site.url.replace("guest:guest", "reporter:secret"))).note("a")
    wait_until(lambda: site.clerk.notes == ["a"])


def test_a_message_that_finds_no_queue_does_not_fail_a_later_one(site):
    site.serve()
    via = site.bus()
    for _ in range(10):
        with pytest.raises(errors.Unavailable, match="on nobody is not running"):
            Desk(via, 5, "nobody").echo(Context(), "a")
        assert Desk(via).echo(Context(), "b") == "b"


def test_a_call_gets_its_reply_after_the_caller_has_reconnected(site, rabbitmq):
    site.serve()
    with Relay(rabbitmq.port) as relay, ThreadPoolExecutor() as callers:
        via = OsloBus(url=relay.before(site.url))
        answer = callers.submit(Desk(via).echo, Context(), "a", hold=True)
        wait_until(lambda: site.clerk.held)
        relay.blocked = True
        relay.cut()
        wait_until(lambda: not reply_queues(rabbitmq, site.url))
        site.clerk.release.set()
        relay.blocked = False
        assert answer.result() == "a"
        via.close()


def test_a_caller_goes_on_while_the_broker_still_holds_its_last_connection(site, rabbitmq):
    site.serve()
    with Relay(rabbitmq.port) as relay, contextlib.closing(OsloBus(url=relay.before(site.url))) as via:
        assert Desk(via).echo(Context(), "a") == "a"
        relay.strand()
        wait_until(lambda: len(reply_queues(rabbitmq, site.url)) == 2, 40)
        assert Desk(via, 10).echo(Context(), "b") == "b"


def test_replies_to_a_caller_that_is_gone_hold_no_thread(site, rabbitmq):
    site.serve(executor_thread_pool_size=1)
    gone = OsloBus(url=site.url)
    with pytest.raises(errors.Unavailable, match="did not answer"):
        Desk(gone, 3).echo(Context(), "a", hold=True)
    gone.close()
    assert (site.clerk.held, reply_queues(rabbitmq, site.url)) == (["a"], set())
    site.clerk.release.set()
    assert Desk(site.bus()).echo(Context(), "b") == "b"


def test_a_project_that_floods_is_told_busy_and_another_is_served(site):
    site.serve(executor_thread_pool_size=8)
    desk = Desk(site.bus())
    with ThreadPoolExecutor(20) as callers:
        calls = [callers.submit(desk.echo, Context(project_id="loud"), "a", hold=True) for _ in range(20)]
        try:
            wait_until(lambda: sum(call.done() for call in calls) == 14)
            assert {type(call.exception()) for call in calls if call.done()} == {errors.Busy}
            assert desk.echo(Context(project_id="quiet"), "b") == "b"
        finally:
            site.clerk.release.set()
    assert len(site.clerk.held) == 6


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ('{"text": "\\u00e9 \\"é\\""}', 'é "é"'),
        ('{"text": "a", "newer": NaN}', "a"),
        ('{"text": 5}', "expected text"),
        ('{"text": "\\ud800"}', "JSON"),
        ("{}", "missing required field"),
    ],
)
def test_a_call_that_is_written_by_other_means_gets_an_answer(site, rabbitmq, arguments, answer):
    site.serve()
    with amqp.Connection(f"127.0.0.1:{rabbitmq.port}", virtual_host=site.url.rpartition("/")[2]) as connection:
        channel = connection.channel()
        replies = channel.queue_declare("reply_own", exclusive=True).queue
        call = f'{{"method": "echo", "_msg_id": "1", "_reply_q": "{replies}", "args": {arguments}}}'
        for body in ("not JSON", "[]", json.dumps({"oslo.version": "2.0", "oslo.message": call})):
            message = amqp.Message(body, content_type="application/json", content_encoding="utf-8")
            channel.basic_publish(message, routing_key=bus.SCHEDULER)
        reply = json.loads(json.loads(wait_until(lambda: channel.basic_get(replies)).body)["oslo.message"])
    assert answer == reply["result"] or answer in json.loads(reply["failure"])["message"]


def test_a_server_reads_ahead_and_leaves_arguments_as_text(site, monkeypatch):
    reads, arguments = [], []
    read_ahead, dispatch = kombu_private._read_ahead, bus.Endpoint.dispatch
    monkeypatch.setattr(kombu_private, "_read_ahead", lambda *each: reads.append(read_ahead(*each)) or reads[-1])
    monkeypatch.setattr(bus.Endpoint, "dispatch", lambda *each: arguments.append(each[3]) or dispatch(*each))
    site.serve()
    assert Desk(site.bus()).echo(Context(), "whole") == "whole"
    assert [bytes(each["text"]) for each in arguments] == [b'"whole"']
    assert any(bus.SCHEDULER.encode() in each and b"whole" in each for each in reads)


def test_most_of_a_long_backlog_is_told_busy_and_then_calls_are_served_again(site, rabbitmq):
    site.serve().stop()
    client = oslo_messaging.get_rpc_client(site.bare_transport(), oslo_messaging.Target(topic=bus.SCHEDULER))

    def outcome(project):
        try:
            return client.prepare(timeout=120).call({"project_id": project}, "echo", text="served")
        except errors.Busy:
            return "busy"

    def waiting():
        with amqp.Connection(f"127.0.0.1:{rabbitmq.port}", virtual_host=site.url.rpartition("/")[2]) as connection:
            return connection.channel().queue_declare(bus.SCHEDULER, passive=True).message_count

    with ThreadPoolExecutor(601) as callers:
        calls = []
        for project, count in (("loud", 100), ("quiet", 1), *[("loud", 50)] * 10):
            calls.extend(callers.submit(outcome, project) for _ in range(count))
            wait_until(lambda: waiting() == len(calls))
        site.serve()
    outcomes = [call.result() for call in calls]
    assert outcomes[100] == "served"
    assert outcomes.count("busy") > 200
    desk = Desk(site.bus())
    wait_until(lambda: outcome("loud") == "served")

    def has_one_consumer():
        assert {desk.echo(Context(), "a") for _ in range(40)} == {"a"}
        return queues_of(rabbitmq, site.url)[bus.SCHEDULER].consumers == 1

    wait_until(has_one_consumer)
