"""Sends instances' events as oslo.messaging notifications, if `[oslo_messaging_notifications] driver` is set."""

from collections.abc import Sequence
from functools import partial

from oslo_config import cfg

from roost.common import wire
from roost.common.daemon.notifications import NotificationSender
from roost.common.messaging import set_library_defaults
from roost.conductor.state.events import Event


class Notifications(NotificationSender):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        set_library_defaults()
        super().__init__(conf)
        self._notifier = self.notifier(f"roost-conductor:{conf.host}")

    def announce(self, events: Sequence[Event]) -> None:
        for event in events if self.enabled else ():
            self.offer(partial(self._send, event))

    def _send(self, event: Event) -> None:
        send = self._notifier.error if event.what == "error" else self._notifier.info
        send({"request_id": event.request_id}, f"instance.{event.what}", wire.plain(event))
