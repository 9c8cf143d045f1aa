"""What the bus needs of oslo.messaging and its RabbitMQ driver, and has no option or public hook for.

The messages are the library's, so any client or server of it is a peer. tests/system/test_broker_queues.py or
tests/sched/nova/test_installers.py fails if the library changes these parts.

| The library | Here |
|---|---|
| a fanout queue for each start of a server | the server's own queue is bound to the fanout exchange |
| a reply queue that outlives its caller | an exclusive queue, which ends with its connection |
| an executor whose queue has no bound | `Listener` hands each message to its owner |
| no sight of what waits on the broker | `backlog_of` asks, and fetches a backlog faster |
| a thread and a connection for each reply | `publish_replies` sends many at once |
| with TLS, each broker of a cluster must have the name of the first one tried | each has its own |
| a poll for each message, and more 1, 2 and 4 ms later | one poll takes all that has arrived, or waits longer |
"""

# mypy: disable-error-code="no-untyped-call"

import functools
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import oslo_messaging
from kombu.entity import Exchange, Queue
from kombu.messaging import Producer
from oslo_config import cfg
from oslo_messaging._drivers import amqp, common, impl_rabbit
from oslo_messaging.rpc.server import RPCServer

from roost.common.bus import REPORTS
from roost.common.messaging.kombu_private import deliver_buffered, one_write, publish_without_waiting, speed_up_reading
from roost.common.messaging.replies import EncodedReply

SURGE_PREFETCH = 128
"""A small prefetch limits how many messages a second a server can take, and so how many it can refuse."""
SURGE_S = 2.0
POLL_S = 0.1
_SURGE_TAG = "surge"
_NOT_FOUND, _RESOURCE_LOCKED = 404, 405


def driver_options() -> list[cfg.Opt]:
    """Every option of `[oslo_messaging_rabbit]`, as the objects that the driver registers."""
    return [*impl_rabbit.rabbit_opts, *amqp.amqp_opts]


def verify_each_broker_by_its_name(transport: Any) -> None:
    """Call it before the transport is used."""
    if isinstance(transport._driver, impl_rabbit.RabbitDriver):
        transport._driver._connection_pool.connection_cls = _ClusterConnection


def adapt_driver(transport: Any) -> bool:
    """Call it before the transport is used. Returns False, and changes nothing, unless its broker is RabbitMQ."""
    driver = transport._driver
    if not isinstance(driver, impl_rabbit.RabbitDriver) or driver._url.transport.startswith("kombu+"):
        return False
    driver._connection_pool.connection_cls = functools.partial(_Connection, driver)
    return True


def publish_replies(transport: Any, replies: Sequence[EncodedReply]) -> set[str]:
    """Returns the names of the queues that do not exist."""
    with transport._driver._get_connection() as connection:
        missing: set[str] = connection.publish_replies(replies)
    return missing


def backlog_of(incoming: Any, queue: str) -> int:
    """How many messages wait beyond those that the server can fetch. Call it on the thread that received `incoming`."""
    connection = incoming.listener.conn.connection
    try:
        return int(connection.backlog_of(queue))
    except Exception:  # kombu and amqp let their own errors through
        connection.connection.collect()  # so that the library connects and subscribes again
        return 0


def reply_to(queue: str, call_id: str, result: object = None, failure: str | None = None) -> EncodedReply:
    """The reply to a call that came through RabbitMQ. `failure` is from `failure_of`."""
    fields = {"result": result, "failure": failure, "ending": True, "_msg_id": call_id}
    text = msgspec.json.encode(fields | {"_unique_id": uuid.uuid4().hex}).decode()
    envelope = {common._VERSION_KEY: common._RPC_ENVELOPE_VERSION, common._MESSAGE_KEY: text}
    return EncodedReply(queue, msgspec.json.encode(envelope))


def failure_of(exc_info: Any) -> str:
    return str(common.serialize_remote_exception(exc_info))


class Listener(RPCServer):  # type: ignore[misc]
    """Calls `arrived` with each message, on the one thread that receives them. Its owner then calls `handle`."""

    arrived: Callable[[Any], None]

    def handle(self, incoming: Any) -> None:
        self._process_incoming([incoming])

    def _on_incoming(self, incoming: Sequence[Any]) -> None:
        self.arrived(incoming[0])


class _ClusterConnection(impl_rabbit.Connection):  # type: ignore[misc]
    """kombu fills in the name to verify when it first connects, and would keep that name when it fails over."""

    _forgets_name = False

    def ensure_connection(self) -> None:
        tls, urls = self.connection.ssl, self.connection.cycle
        if urls and isinstance(tls, dict) and "server_hostname" in tls and not self._forgets_name:
            self.connection.cycle, self._forgets_name = _forgetting_name(urls, tls), True
        super().ensure_connection()


def _forgetting_name(urls: Iterator[str], tls: dict[str, Any]) -> Iterator[str]:
    for url in urls:
        tls["server_hostname"] = None
        yield url


class _Connection(_ClusterConnection):
    def __init__(self, driver: Any, *arguments: Any, **named: Any) -> None:
        self._driver = driver
        self._fanout: tuple[Exchange, str] | None = None
        self._replier: Producer | None = None
        self._missing: set[str] = set()
        self._surge_until: float | None = None
        super().__init__(*arguments, **named)

    def consume(self, timeout: float | None = None) -> None:
        """The library's short polls are for acknowledgements from other threads, which RPC does not make."""
        super().consume(timeout and max(timeout, POLL_S))
        with self._connection_lock:
            try:
                deliver_buffered(self.channel)
            except Exception:  # kombu and amqp let their own errors through
                self.connection.collect()  # so that the library connects and subscribes again

    def declare_direct_consumer(self, topic: str, callback: Any) -> None:
        self.declare_consumer(_ReplyConsumer(self._driver, topic, callback))

    def declare_topic_consumer(self, exchange_name: str, topic: str, callback: Any = None) -> None:
        if not topic.startswith(f"{REPORTS}."):  # a report is for any scheduler
            super().declare_topic_consumer(exchange_name, topic, callback)

    def declare_fanout_consumer(self, topic: str, callback: Any) -> None:
        if topic != REPORTS:
            [own] = (each.queue_name for each in self._consumers if each.queue_name != topic)
            durable = self.rabbit_transient_quorum_queue
            self._fanout = Exchange(f"{topic}_fanout", "fanout", durable=durable, auto_delete=True), own
            self.ensure(self._bind_fanout)

    def topic_send(self, exchange_name: str, topic: str, *arguments: Any, **named: Any) -> None:
        """Reports go through the default exchange, which an agent's permissions allow for the sake of its replies."""
        try:
            super().topic_send("" if topic == REPORTS else exchange_name, topic, *arguments, **named)
        except oslo_messaging.MessageUndeliverable:
            # The confirm of the returned message is unread. The next would take it for its own, and so on for ever.
            with self._connection_lock:
                self._set_current_channel(self.connection.channel())
            raise

    def backlog_of(self, queue: str) -> int:
        """While there is a backlog, the queue has a second consumer with a large prefetch."""
        waiting: int = self.channel.queue_declare(queue, passive=True).message_count
        [consumer] = (each for each in self._consumers if each.queue_name == queue)
        if self._surge_until is None:
            if waiting > SURGE_PREFETCH / 4:
                self.channel.basic_qos(0, SURGE_PREFETCH, False)
                consumer.queue.consume(_SURGE_TAG, consumer._callback)
                self._set_qos(self.channel)
                self._surge_until = time.monotonic() + SURGE_S
            return max(0, waiting - SURGE_PREFETCH)
        if waiting:
            self._surge_until = time.monotonic() + SURGE_S
        elif time.monotonic() > self._surge_until:
            consumer.cancel(_SURGE_TAG)
            self._surge_until = None
        return waiting

    def publish_replies(self, replies: Sequence[EncodedReply]) -> set[str]:
        def publish() -> None:
            self._missing = set()
            if not self._replier:
                channel = self.connection.channel()
                publish_without_waiting(channel)
                self._replier = Producer(channel, on_return=lambda _, __, key, ___: self._missing.add(key))
            with one_write(self._replier.channel):
                for reply in replies:
                    self._replier.publish(
                        reply.body,
                        reply.queue,
                        mandatory=True,
                        content_type="application/json",
                        content_encoding="utf-8",
                        compression=self.kombu_compression,
                    )
            self._replier.channel.basic_qos(0, 0, False)  # the broker answers this after it has returned any message

        with self._connection_lock:
            self.ensure(publish)
        return self._missing

    def _set_current_channel(self, new_channel: Any) -> None:
        if new_channel != self.channel:
            self._surge_until = None
            replier, self._replier = self._replier, None
            if replier:
                self.connection.maybe_close_channel(replier.channel)
            if new_channel:
                speed_up_reading(new_channel)
            super()._set_current_channel(new_channel)
            self._bind_fanout()

    def _bind_fanout(self) -> None:
        if self._fanout and self.channel:
            exchange, queue = self._fanout
            exchange(self.channel).declare()
            self.channel.queue_bind(queue, exchange.name)


class _ReplyConsumer(impl_rabbit.Consumer):  # type: ignore[misc]
    """It keeps its name on a new connection if it can, so that calls in progress still get their replies."""

    def __init__(self, driver: Any, name: str, callback: Any) -> None:
        super().__init__("", name, "", "direct", False, False, True, callback)
        self._driver = driver

    def declare(self, conn: Any) -> None:
        try:
            self._declare_exclusive(conn.channel)
        except conn.connection.channel_errors as error:
            if error.code not in (_NOT_FOUND, _RESOURCE_LOCKED):
                raise
            # The broker has not yet noticed that the last connection, or the member that it led to, is gone.
            self.queue_name = self._driver._reply_q = self._driver._get_reply_queue_name()
            self._declare_exclusive(conn.channel)
        self._declared_on = conn.channel

    def _declare_exclusive(self, channel: Any) -> None:
        arguments = {"x-queue-type": "classic"}  # whatever the virtual host's default is
        self.queue = Queue(self.queue_name, channel=channel, durable=False, exclusive=True, queue_arguments=arguments)
        self.queue.declare()
