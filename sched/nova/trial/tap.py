"""Gets a copy of each call to nova-scheduler, on a queue of its own.

Nova publishes a call to its topic exchange, so a second queue with the same binding takes nothing from the first. This
one is exclusive, so it goes with its connection. When it is full, the broker drops the oldest copy and tells no
publisher. Only a few copies are ever unacknowledged, so the rest stay under that bound while the process is frozen.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import amqp
from oslo_config import cfg

from roost.common.errors import Unavailable
from roost.sched.nova.broker import BROKER_FAULTS, cause_of, connect_to_any
from roost.sched.nova.objects import as_line
from roost.sched.nova.transport import TOPIC

QUEUE_PREFIX = "roost-shadow."
MAX_COPIES = 1000
MAX_BYTES = 32 * 1024 * 1024
PREFETCH = 10
HEARTBEAT_S = 30
STALE_S = 10
"""After this long, the cloud is no longer as the call found it."""

_WAIT_S = 0.2


class TappedCall(NamedTuple):
    """All that is kept of a call. Its context, with the user's token, is not."""

    request_id: str
    user: str
    arguments: dict[str, Any]
    at: float
    """On the monotonic clock."""


class Tap:
    """A context manager, for one thread. Any failure of the broker is raised as `Unavailable`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.queue = f"{QUEUE_PREFIX}{uuid.uuid4()}"
        self._conf = conf
        self._received: list[Any] = []
        self.awake_at = 0.0
        """When it last looked for copies, on the monotonic clock."""

    def __enter__(self) -> "Tap":
        self._broker = connect_to_any(self._conf, heartbeat_s=HEARTBEAT_S)
        exchange = self._conf.control_exchange
        bounds = {"x-max-length": MAX_COPIES, "x-max-length-bytes": MAX_BYTES, "x-message-ttl": STALE_S * 1000}
        arguments = {"x-queue-type": "classic", "x-overflow": "drop-head", **bounds}
        with self._failing():
            self._channel = channel = self._broker.channel()
            channel.queue_declare(self.queue, exclusive=True, auto_delete=True, arguments=arguments)
            try:
                channel.queue_bind(self.queue, exchange, TOPIC)
            except amqp.NotFound:
                self._broker.collect()
                raise Unavailable(
                    f"the broker has no exchange {exchange}, so this is not Nova's virtual host"
                ) from None
            channel.basic_qos(0, PREFETCH, False)
            channel.basic_consume(self.queue, callback=self._received.append)
        self.awake_at = time.monotonic()
        return self

    def has_scheduler(self) -> bool:
        with self._failing():
            try:
                return bool(self._broker.channel().queue_declare(TOPIC, passive=True).consumer_count)
            except (amqp.NotFound, amqp.AccessRefused):
                return False

    def __exit__(self, *_: object) -> None:
        self._broker.collect()

    def calls(self) -> list[TappedCall]:
        """The calls that arrive within `_WAIT_S`."""
        with self._failing():
            with contextlib.suppress(TimeoutError):
                self._broker.drain_events(timeout=_WAIT_S)
            if (now := time.monotonic()) - self.awake_at > STALE_S:
                raise TimeoutError("this process was stopped, so the copies that it has are old")
            self._broker.heartbeat_tick()
            self.awake_at = now
            received, self._received[:] = list(self._received), []
            for message in received:
                self._channel.basic_ack(message.delivery_tag)
        return [call for message in received if (call := _call_in(message.body, self.awake_at))]

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except BROKER_FAULTS as error:
            self._broker.collect()
            raise Unavailable(f"cannot use Nova's broker: {cause_of(error)}") from None


def _call_in(body: str | bytes, at: float) -> TappedCall | None:
    """None for any other message. No error is shown, as it could quote a token."""
    try:
        message = json.loads(json.loads(body)["oslo.message"])
        if message["method"] != "select_destinations":
            return None
        request_id, user = (as_line(str(message.get(f"_context_{name}") or "")) for name in ("request_id", "user_id"))
        return TappedCall(request_id, user, dict(message["args"]), at)
    except (ValueError, KeyError, TypeError):
        return None
