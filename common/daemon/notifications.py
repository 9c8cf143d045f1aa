"""Sends oslo.messaging notifications from a thread of their own."""

import logging
import queue
from collections.abc import Callable, Sequence
from typing import Any

import oslo_messaging
from oslo_config import cfg

from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput
from roost.common.logs import Outage
from roost.common.messaging.oslo_private import verify_each_broker_by_its_name

LOG = logging.getLogger(__name__)

MAX_WAITING = 10_000
FLUSH_S = 5.0


class NotificationSender:
    """When its queue is full, notifications are dropped rather than block the caller."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._waiting: queue.Queue[Callable[[], object] | None] = queue.Queue()
        self._outage = Outage(LOG, "the way for notifications")
        self._transport: Any = None
        self.notifier("")
        self.enabled = bool(set(conf.oslo_messaging_notifications.driver) - {"noop"})

    def notifier(self, publisher: str, topics: Sequence[str] | None = None) -> Any:
        try:
            if self._transport is None:
                self._transport = oslo_messaging.get_notification_transport(self._conf)
                verify_each_broker_by_its_name(self._transport)
            return oslo_messaging.Notifier(self._transport, publisher, topics=topics)
        except Exception as error:
            raise InvalidInput(f"[oslo_messaging_notifications] is not valid: {type(error).__name__}") from None

    def start(self) -> None:
        self._thread = spawn(self._run)

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join(FLUSH_S)

    def offer(self, send: Callable[[], object]) -> None:
        if self._waiting.qsize() < MAX_WAITING:
            self._waiting.put(send)
        else:
            self._outage.failed(f"{MAX_WAITING} are waiting, so newer ones are dropped")

    def _run(self) -> None:
        while send := self._waiting.get():
            try:
                send()
            except Exception as error:
                self._outage.failed(repr(error))
                continue
            if self._waiting.empty():
                self._outage.ended()
