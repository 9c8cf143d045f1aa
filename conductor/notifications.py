"""Sends instances' events as oslo.messaging notifications, if `[oslo_messaging_notifications] driver` is set."""

import logging
import queue
from collections.abc import Sequence

import oslo_messaging
from oslo_config import cfg

from roost.common import wire
from roost.common.daemon.threads import spawn
from roost.common.errors import InvalidInput
from roost.common.logs import Outage
from roost.common.messaging import set_library_defaults
from roost.conductor.state.events import Event

LOG = logging.getLogger(__name__)

MAX_WAITING = 10_000
FLUSH_S = 5.0


class Notifications:
    """Sends from its own thread. When the queue is full, events are dropped rather than block a workflow."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        set_library_defaults()
        try:
            transport = oslo_messaging.get_notification_transport(conf)
            self._notifier = oslo_messaging.Notifier(transport, f"roost-conductor:{conf.host}")
        except Exception as error:
            raise InvalidInput(f"[oslo_messaging_notifications] is not valid: {type(error).__name__}") from None
        self._enabled = bool(set(conf.oslo_messaging_notifications.driver) - {"noop"})
        self._waiting: queue.Queue[Event | None] = queue.Queue()
        self._outage = Outage(LOG, "the way for notifications")

    def start(self) -> None:
        self._thread = spawn(self._send)

    def stop(self) -> None:
        self._waiting.put(None)
        self._thread.join(FLUSH_S)

    def offer(self, events: Sequence[Event]) -> None:
        for event in events if self._enabled else ():
            if self._waiting.qsize() < MAX_WAITING:
                self._waiting.put(event)
            else:
                self._outage.failed(f"{MAX_WAITING} are waiting, so newer ones are dropped")

    def _send(self) -> None:
        while event := self._waiting.get():
            send = self._notifier.error if event.what == "error" else self._notifier.info
            send({"request_id": event.request_id}, f"instance.{event.what}", wire.plain(event))
            if self._waiting.empty():
                self._outage.ended()
