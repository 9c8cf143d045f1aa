"""Serves an `Endpoint` on a topic."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec
import oslo_messaging

from roost.common import wire
from roost.common.bus import REPORTS, SCHEDULER, VERSION, Endpoint, Plain, describe
from roost.common.config.oslo_private import REPLIES_LOGGER, SERVER_LOGGER
from roost.common.errors import Busy, RoostError
from roost.common.logs import Outage, without_passwords
from roost.common.messaging.admission import Admission
from roost.common.messaging.oslo_private import Listener, backlog_of, failure_of, publish_replies, reply_to
from roost.common.messaging.replies import Replies

HANDLER_THREADS = 256
LOOK_AFTER_CALLS, LOOK_AFTER_S = 32, 0.05
"""A server asks the broker for its backlog when both have passed, or only the time while it has one."""
PROBE = "probe_broker"
"""A cast that only has to arrive."""


class OsloServer:
    """`heard` is called for each message on the server's topic, and `stopping` when it begins to stop."""

    def __init__(
        self,
        transport: Any,
        target: Any,
        endpoint: Endpoint,
        outage: Outage,
        heard: Callable[[], None],
        stopping: Callable[[], None],
        *,
        is_rabbitmq: bool,
    ) -> None:
        for name in (REPLIES_LOGGER, SERVER_LOGGER):
            logging.getLogger(name).addFilter(_without_traceback)
        self._outage = outage
        self._heard = heard
        self._stopping = stopping
        self._is_rabbitmq = is_rabbitmq
        self._topic: str = target.topic
        self._calls_since_look, self._looked_at = 0, 0.0
        self._is_behind = False
        adapter = _Adapter(endpoint, _as_json if is_rabbitmq else wire.plain)
        new_listener = partial(oslo_messaging.get_rpc_server, transport, endpoints=[adapter], server_cls=Listener)
        listener = new_listener(target)
        listener.arrived = self._arrived
        self._listeners = [listener]
        if is_rabbitmq and target.topic == SCHEDULER:
            # Reports are handled one at a time, so a backlog stays with the broker and leaves the threads to calls.
            reports = new_listener(target(topic=REPORTS))
            reports.arrived = reports.handle
            self._listeners.insert(0, reports)  # so that its queue exists by the time that an agent has registered
        transport.conf.set_default("executor_thread_pool_size", HANDLER_THREADS)  # the listener has registered it
        self._admission = Admission(transport.conf.executor_thread_pool_size, listener.handle, self._refuse)
        self._replies = Replies(partial(publish_replies, transport))
        self._busy = failure_of((Busy, Busy(f"{describe(target.topic, target.server)} is busy; try again"), None))

    def start(self) -> None:
        for listener in self._listeners:
            listener.start()

    def stop(self) -> None:
        self._stopping()
        # Each listener takes up to 5 s to notice, so they stop together.
        for drained in [self._begin_draining(listener) for listener in self._listeners]:
            # While the broker is down the library never finishes, and no reply could be sent anyway.
            while not drained.is_set() and not self._outage.cause:
                drained.wait(0.1)

    def _begin_draining(self, listener: Any) -> threading.Event:
        drained = threading.Event()

        def drain() -> None:
            try:
                listener.stop()
                self._admission.drain()
                self._replies.close()
                listener.wait()
            finally:
                drained.set()

        threading.Thread(target=drain, daemon=True).start()
        return drained

    def _arrived(self, incoming: Any) -> None:
        self._heard()
        if self._is_rabbitmq and incoming.reply_q:
            incoming.reply = partial(self._reply, incoming.reply_q, incoming.msg_id)
            self._look_at_backlog(incoming)
            self._admission.offer_call(incoming, str(incoming.ctxt.get("project_id")))
        elif incoming.message.get("method") != PROBE:
            self._admission.offer_cast(incoming)  # or a call on another transport, which only the library can answer

    def _look_at_backlog(self, incoming: Any) -> None:
        self._calls_since_look += 1
        is_due = self._is_behind or self._calls_since_look >= LOOK_AFTER_CALLS
        if is_due and time.monotonic() - self._looked_at >= LOOK_AFTER_S:
            self._is_behind = backlog_of(incoming, self._topic) > 0
            self._admission.note_backlog(self._is_behind)
            self._calls_since_look, self._looked_at = 0, time.monotonic()

    def _reply(self, queue: str, call_id: str, reply: object = None, failure: Any = None) -> None:
        self._replies.send([reply_to(queue, call_id, reply, failure and failure_of(failure))])

    def _refuse(self, calls: Sequence[Any]) -> None:
        self._replies.send([reply_to(each.reply_q, each.msg_id, failure=self._busy) for each in calls])


class _Adapter:
    """An `Endpoint` in the form that oslo.messaging dispatches to."""

    def __init__(self, endpoint: Endpoint, encode: Callable[[object], Any]) -> None:
        self.target = oslo_messaging.Target(version=VERSION)
        for name in endpoint.names:
            setattr(self, name, _handler(endpoint, name, encode))


def _as_json(result: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(result))


def _handler(endpoint: Endpoint, name: str, encode: Callable[[object], Any]) -> Callable[..., Any]:
    def handle(context: Plain, /, **arguments: Any) -> Any:
        try:
            return endpoint.dispatch(name, context or {}, arguments, encode)
        except RoostError as error:
            bare = type(error)(error.message, **wire.plain(error.kwargs))
            expected = oslo_messaging.ExpectedException()
        expected.exc_info = (type(bare), bare, None)
        raise expected

    return handle


def _without_traceback(record: logging.LogRecord) -> bool:
    """The library logs one for a lost reply, a repeated message and an unknown method. None is a fault in the code."""
    if record.exc_info and (error := record.exc_info[1]):
        record.msg, record.args = "%s: %s", (record.getMessage(), without_passwords(error))
        record.exc_info = record.exc_text = None
    return True
