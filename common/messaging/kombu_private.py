"""Makes an AMQP channel cheaper to use, through parts of kombu and py-amqp that have no public hook.

| The libraries | Here |
|---|---|
| nine reads of the socket for a message, each of which gives up the GIL | one read for all that has arrived |
| a read and a write for each reply | one write for those that are ready |
| a call's arguments become plain data, which is then parsed | they stay JSON text until the handler parses them |

tests/system/test_broker_queues.py fails if the libraries change these parts.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal

import msgspec
from amqp import RecoverableConnectionError, spec

READ_BYTES = 16 * 1024
MESSAGES_AT_ONCE = 8
_REST_OF_MESSAGE_S = 0.001


class _Envelope(msgspec.Struct, rename="oslo.{}".format):
    version: Literal["2.0"]
    message: str


_ENVELOPE = msgspec.json.Decoder(_Envelope)
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def speed_up_reading(channel: Any) -> None:
    transport = channel.connection.transport
    if not isinstance(transport._quick_recv, partial):
        transport._quick_recv = partial(_read_ahead, transport._quick_recv)
    channel.message_to_python = partial(_decoded, channel.message_to_python)


def deliver_buffered(channel: Any) -> None:
    """Call the consumers for a few of the messages that have been read ahead."""
    with suppress(TimeoutError):
        for _ in range(MESSAGES_AT_ONCE):
            if not channel.connection.transport._read_buffer:
                return
            channel.connection.drain_events(timeout=_REST_OF_MESSAGE_S)


@contextmanager
def one_write(channel: Any) -> Iterator[None]:
    """What the block sends goes out at its end, so it must not read."""
    if not channel.connection:
        raise RecoverableConnectionError("the connection is closed")
    transport, frames = channel.connection.transport, bytearray()
    write, transport._write = transport._write, frames.extend
    try:
        yield
    finally:
        transport._write = write
    if frames:
        transport.write(frames)


def publish_without_waiting(channel: Any) -> None:
    """The channel will neither wait for a confirm nor look whether the broker has blocked the connection."""

    def publish(message: Any, exchange: str, routing_key: str, mandatory: bool, **_: object) -> None:
        channel.send_method(spec.Basic.Publish, "Bssbb", (0, exchange, routing_key, mandatory, False), message)

    channel.basic_publish = publish


def _read_ahead(read: Callable[[int], bytes], size: int) -> bytes:
    """py-amqp keeps what it gets beyond the bytes that it asked for."""
    return read(max(size, READ_BYTES))


def _decoded(to_python: Callable[[Any], Any], delivery: Any) -> Any:
    """A message that is not strict JSON in oslo.messaging's envelope is left for the libraries to decode."""
    message = to_python(delivery)
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        members = _MEMBERS.decode(_ENVELOPE.decode(message.body).message)
        message._decoded_cache = {
            key: _MEMBERS.decode(text) if key == "args" else msgspec.json.decode(text) for key, text in members.items()
        }
    return message
