"""The bus on oslo.messaging, with the timeouts and limits that the library lacks.

While the broker is down, the library's calls and casts block forever. Each is therefore made on a thread of its
own, which the caller can abandon; a fixed number of such threads may exist.
"""

import logging
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import oslo_messaging
from oslo_config import cfg

from roost.common import config, errors, wire
from roost.common.bus import EXCHANGE, VERSION, Endpoint, Plain, Server, describe
from roost.common.config.oslo_private import RABBIT_LOGGER, rabbit_options
from roost.common.errors import Busy, InvalidInput, RoostError, Unavailable
from roost.common.logs import Outage, without_passwords
from roost.common.options import SHARED

LOG = logging.getLogger(__name__)

MAX_SENDS = 256
PREFETCH = 8
"""A frozen daemon withholds at most this many messages from its peers, until the broker drops its connection."""
CAST_TIMEOUT_S = 10.0
HANDLER_THREADS = 256


def set_library_defaults() -> None:
    """Default to quorum queues, without which RabbitMQ 4.3 refuses RPC, and a connection for each sender."""
    cfg.set_defaults(rabbit_options(), rabbit_quorum_queue=True, rabbit_transient_quorum_queue=True)
    cfg.set_defaults(rabbit_options(), rpc_conn_pool_size=MAX_SENDS, rabbit_qos_prefetch_count=PREFETCH)
    oslo_messaging.set_transport_defaults(EXCHANGE)


def version_cap(conf: cfg.ConfigOpts) -> str:
    config.register(conf, SHARED)
    cap: str = conf.upgrade_levels.roost or VERSION
    if not re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", cap) or cap.partition(".")[0] != VERSION.partition(".")[0]:
        raise InvalidInput(f"[upgrade_levels] roost is {errors.quoted(cap)}, and this release speaks {VERSION}")
    return cap


class BrokerWatch(logging.Filter):
    """Turns the library's line for each failed connection into one line for the whole outage."""

    def __init__(self) -> None:
        super().__init__()
        self.outage = Outage(LOG, "the broker")

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if "Reconnected to AMQP server" in text:
            self.outage.ended()
        elif any(sign in text for sign in ("Connection failed", "AMQP server", "trying to reconnect")):
            self.outage.failed(text)
        else:
            return True
        return False


BROKER = BrokerWatch()


class OsloBus:
    """`OsloBus(conf)` uses `[DEFAULT] transport_url`; a client with no configuration passes `url`."""

    def __init__(self, conf: cfg.ConfigOpts | None = None, url: str | None = None) -> None:
        set_library_defaults()
        if conf is None:
            conf = config.load([])
        try:
            self._transport = oslo_messaging.get_rpc_transport(conf, url, [errors.__name__])
        except (oslo_messaging.MessagingException, ValueError, cfg.Error):
            config.check(conf)
            raise InvalidInput("[DEFAULT] transport_url must be like rabbit://USER:PASSWORD@HOST:5672/VHOST") from None
        config.check(conf)
        logging.getLogger(RABBIT_LOGGER).addFilter(BROKER)
        self._exchange = conf.control_exchange
        self._client = oslo_messaging.get_rpc_client(
            self._transport,
            oslo_messaging.Target(exchange=self._exchange, version=VERSION),
            version_cap=version_cap(conf),
            transport_options=oslo_messaging.TransportOptions(at_least_once=True),
        )
        self._senders = threading.Semaphore(MAX_SENDS)

    def serve(self, topic: str, server: str, endpoint: Endpoint) -> Server:
        """Returns once the server listens, however long the broker is down."""
        target = oslo_messaging.Target(exchange=self._exchange, topic=topic, server=server)
        listener = oslo_messaging.get_rpc_server(self._transport, target, [_Adapter(endpoint)])
        self._transport.conf.set_default("executor_thread_pool_size", HANDLER_THREADS)  # the server has registered it
        listener.start()
        BROKER.outage.ended()
        return _OsloServer(listener)

    def call(
        self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain, timeout_s: float
    ) -> Any:
        client = self._client.prepare(topic=topic, server=server, timeout=timeout_s)
        return self._send(lambda: client.call(dict(context), name, **arguments), describe(topic, server), timeout_s)

    def cast(self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain) -> None:
        client = self._client.prepare(topic=topic, server=server)
        self._send(lambda: client.cast(dict(context), name, **arguments), describe(topic, server), CAST_TIMEOUT_S)

    def check(self) -> None:
        if cause := BROKER.outage.cause:
            raise Unavailable(f"the broker is unavailable: {cause}")

    def close(self) -> None:
        self._transport.cleanup()

    def _send(self, send: Callable[[], Any], target: str, timeout_s: float) -> Any:
        if not self._senders.acquire(blocking=False):
            raise Busy(f"{MAX_SENDS} messages are already waiting for the broker or for replies")
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(send())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._senders.release()

        threading.Thread(target=run, daemon=True).start()
        try:
            return outcome.result(timeout_s + 0.5)
        except RoostError as error:
            raise errors.by_code(error.code)(error.message, **error.kwargs) from None
        except (TimeoutError, oslo_messaging.MessagingTimeout):
            cause = f": {BROKER.outage.cause}" if BROKER.outage.cause else ""
            raise Unavailable(f"{target} did not answer within {timeout_s:g} s{cause}") from None
        except oslo_messaging.MessageUndeliverable:
            raise Unavailable(f"{target} is not running") from None
        except oslo_messaging.RemoteError as error:
            raise Unavailable(f"{target} cannot take the message: {error.value}") from None
        except Exception as error:  # kombu and amqp let their own errors through
            raise Unavailable(f"cannot reach {target}: {without_passwords(error)}") from None


class _Adapter:
    """An `Endpoint` in the form that oslo.messaging dispatches to."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.target = oslo_messaging.Target(version=VERSION)
        for name in endpoint.names:
            setattr(self, name, _handler(endpoint, name))


def _handler(endpoint: Endpoint, name: str) -> Callable[..., Any]:
    def handle(context: Plain, /, **arguments: Any) -> Any:
        try:
            return endpoint.dispatch(name, context or {}, arguments)
        except RoostError as error:
            bare = type(error)(error.message, **wire.plain(error.kwargs))
            expected = oslo_messaging.ExpectedException()
        expected.exc_info = (type(bare), bare, None)
        raise expected

    return handle


class _OsloServer:
    def __init__(self, listener: Any) -> None:
        self._listener = listener

    def stop(self) -> None:
        def drain() -> None:
            self._listener.stop()
            self._listener.wait()

        # While the broker is down the library never finishes, and no reply could be sent anyway.
        draining = threading.Thread(target=drain, daemon=True)
        draining.start()
        while draining.is_alive() and not BROKER.outage.cause:
            draining.join(0.1)
