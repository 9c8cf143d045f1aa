"""The bus on oslo.messaging, with the timeouts and limits that the library lacks.

While the broker is down, the library's calls and casts block forever. Each is therefore made on another thread,
which the caller can abandon; a fixed number of them may be in progress.
"""

import logging
import math
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import oslo_messaging
from oslo_config import cfg

from roost.common import config, errors
from roost.common.broker_watch import BrokerWatch, OwnQueue, ProbeTimes
from roost.common.bus import (
    AGENT,
    EXCHANGE,
    REPORTS,
    SCHEDULER,
    SENT_VERSION,
    VERSION,
    Endpoint,
    Plain,
    Server,
    describe,
)
from roost.common.config.oslo_private import rabbit_options
from roost.common.errors import Busy, InvalidInput, RoostError, Unavailable
from roost.common.logs import Outage, without_passwords
from roost.common.messaging.oslo_private import adapt_driver
from roost.common.messaging.server import PROBE, OsloServer
from roost.common.messaging.transport import checked_transport
from roost.common.messaging.workers import Workers
from roost.common.options import SHARED

LOG = logging.getLogger(__package__)

MAX_SENDS = 256
PREFETCH = 8
"""A frozen daemon withholds at most this many messages from its peers, until the broker drops its connection."""
CAST_TIMEOUT_S = 10.0
REPORTS_RETRY_S = 60.0
RECONNECT_MAX_S = 5
"""The library's pause between attempts grows to 30 s, for which a daemon would stay deaf after the broker is back."""

_NOWHERE = f"{AGENT}_fanout_probe"
"""A fanout topic that no queue is bound to. The permissions in docs/security.md let agents publish to it."""


def set_library_defaults() -> None:
    """Default to quorum queues, without which RabbitMQ 4.3 refuses RPC, and a connection for each sender."""
    cfg.set_defaults(rabbit_options(), rabbit_quorum_queue=True, rabbit_transient_quorum_queue=True)
    cfg.set_defaults(rabbit_options(), rpc_conn_pool_size=MAX_SENDS, rabbit_qos_prefetch_count=PREFETCH)
    cfg.set_defaults(rabbit_options(), rabbit_interval_max=RECONNECT_MAX_S, conn_pool_min_size=0)
    oslo_messaging.set_transport_defaults(EXCHANGE)


def version_cap(conf: cfg.ConfigOpts) -> str:
    config.register(conf, SHARED)
    cap: str = conf.upgrade_levels.roost or VERSION
    if not re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", cap) or cap.partition(".")[0] != VERSION.partition(".")[0]:
        raise InvalidInput(f"[upgrade_levels] roost is {errors.quoted(cap)}, and this release speaks {VERSION}")
    return cap


class OsloBus:
    """`OsloBus(conf)` uses `[DEFAULT] transport_url`; a client with no configuration passes `url`."""

    def __init__(self, conf: cfg.ConfigOpts | None = None, url: str | None = None) -> None:
        set_library_defaults()
        if conf is None:
            conf = config.load([])
        self._transport = checked_transport(conf, url, [errors.__name__])
        self._is_rabbitmq = adapt_driver(self._transport)
        self._exchange = conf.control_exchange
        self._client = oslo_messaging.get_rpc_client(
            self._transport,
            oslo_messaging.Target(exchange=self._exchange, version=SENT_VERSION),
            version_cap=version_cap(conf),
            transport_options=oslo_messaging.TransportOptions(at_least_once=True),
        )
        self._try_reports_at = -math.inf
        self._workers = Workers("sender")
        self._senders = threading.Semaphore(MAX_SENDS)
        self.outage = Outage(LOG, "the broker")
        hosts = oslo_messaging.TransportURL.parse(conf, url).hosts
        self._probe_retries = len(hosts)
        self._watch = BrokerWatch(self.outage, self._probe, ProbeTimes(), enabled=bool(hosts))

    def serve(self, topic: str, server: str, endpoint: Endpoint) -> Server:
        """Returns once the server listens, however long the broker is down."""
        target = oslo_messaging.Target(exchange=self._exchange, topic=topic, server=server)
        # Agents are too many to probe often, and are not permitted to send to their own queues.
        own_queue = None if topic == AGENT else (topic, server)
        stopping = partial(self._watch.server_stopped, own_queue)
        started = OsloServer(
            self._transport, target, endpoint, self.outage, self._watch.heard, stopping, is_rabbitmq=self._is_rabbitmq
        )
        with self._watch.starting_server(own_queue):
            started.start()
        return started

    def call(
        self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain, timeout_s: float
    ) -> Any:
        client = self._client.prepare(topic=topic, server=server, timeout=timeout_s)
        return self._send(lambda: client.call(dict(context), name, **arguments), describe(topic, server), timeout_s)

    def cast(self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain) -> None:
        def send_to(queue: str) -> None:
            self._client.prepare(topic=queue, server=server).cast(dict(context), name, **arguments)

        is_report = self._is_rabbitmq and (topic, server) == (SCHEDULER, None)
        send = partial(self._report, send_to) if is_report else partial(send_to, topic)
        self._send(send, describe(topic, server), CAST_TIMEOUT_S)

    def check(self) -> None:
        if cause := self.outage.cause:
            raise Unavailable(f"the broker is unavailable: {cause}")

    def close(self) -> None:
        self._watch.stop()
        self._transport.cleanup()

    def _probe(self, queue: OwnQueue | None) -> None:
        """Cast to a server's queue, or to none. It tries each broker of a cluster, and then raises the cause."""
        target = {"topic": queue[0], "server": queue[1]} if queue else {"topic": _NOWHERE, "fanout": True}
        self._client.prepare(retry=self._probe_retries, **target).cast({}, PROBE)

    def _report(self, send_to: Callable[[str], None]) -> None:
        """An older scheduler has no queue for reports, and a user's permissions may not reach it."""
        if time.monotonic() >= self._try_reports_at:
            try:
                return send_to(REPORTS)
            except (oslo_messaging.MessageUndeliverable, oslo_messaging.MessageDeliveryFailure):
                self._try_reports_at = time.monotonic() + REPORTS_RETRY_S
        return send_to(SCHEDULER)

    def _send(self, send: Callable[[], Any], target: str, timeout_s: float) -> Any:
        if not self._senders.acquire(blocking=False):
            raise Busy(f"{MAX_SENDS} messages are already waiting for the broker or for replies")
        self._watch.start()
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(send())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                self._senders.release()

        self._workers.run(run)
        try:
            result = outcome.result(timeout_s + 0.5)
        except RoostError as error:
            self._watch.sent()
            raise errors.by_code(error.code)(error.message, **error.kwargs) from None
        except (TimeoutError, oslo_messaging.MessagingTimeout):
            self._watch.suspect()  # the fault may be the receiver's, so only a probe can tell
            cause = f": {self.outage.cause}" if self.outage.cause else ""
            raise Unavailable(f"{target} did not answer within {timeout_s:g} s{cause}") from None
        except oslo_messaging.MessageUndeliverable:
            raise Unavailable(f"{target} is not running") from None
        except oslo_messaging.RemoteError as error:
            raise Unavailable(f"{target} cannot take the message: {error.value}") from None
        except Exception as error:  # kombu and amqp let their own errors through
            self._watch.suspect()
            raise Unavailable(f"cannot reach {target}: {without_passwords(error)}") from None
        self._watch.sent()
        return result
