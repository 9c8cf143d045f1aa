"""Whether Roost could listen on Nova's brokers. It creates nothing there, and takes no message."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import amqp
from oslo_config import cfg

from roost.common.errors import InvalidInput
from roost.common.messaging.transport import RABBIT, RABBIT_SCHEMES, parse_url, rabbit_settings
from roost.sched.nova.broker import BROKER_FAULTS, Settings, address_of, cause_of, connect
from roost.sched.nova.check.result import CheckResult
from roost.sched.nova.notifications import NovaNotifications
from roost.sched.nova.transport import TOPIC, rpc_transport

_SAME_FILES = "Name all the files that nova-scheduler runs with."


class _Declaration(NamedTuple):
    what: str
    declare: Callable[..., Any]
    """Takes `passive` and `durable`."""
    durable: bool
    is_fanout: bool = False
    """It exists only while a scheduler runs."""


def check_broker(conf: cfg.ConfigOpts) -> list[CheckResult]:
    try:
        rpc_transport(conf).cleanup()
    except InvalidInput as error:
        return [CheckResult("transport", "failed", error.message, "The scheduler would not start.")]
    try:
        NovaNotifications(conf, conf.host)
    except InvalidInput as error:
        return [CheckResult("notifications", "failed", error.message, "The scheduler would not start.")]
    url = parse_url(conf)
    if url.transport not in RABBIT_SCHEMES:
        return []
    if not url.hosts:
        return [CheckResult("transport", "failed", "[DEFAULT] transport_url names no broker", _SAME_FILES)]
    settings = rabbit_settings(conf, url)
    failures: dict[str, str] = {}
    found: list[CheckResult] = []
    for host in url.hosts:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback((broker := connect(url, host, settings)).collect)
                found = found or list(_compare(broker.channel(), conf.control_exchange, settings))
                broker.close()
        except BROKER_FAULTS as error:
            failures[address_of(host)] = cause_of(error)
    # With one broker of a cluster that answers, the scheduler starts.
    result, advice = "warning" if found else "failed", f"Check [DEFAULT] transport_url and [{RABBIT}]."
    return [*(CheckResult("broker", result, f"cannot use {at}: {why}", advice) for at, why in failures.items()), *found]


def _compare(channel: Any, exchange: str, settings: Settings) -> Iterator[CheckResult]:
    """AMQP cannot show a queue's properties. But to declare one that exists does nothing, or fails if they differ."""
    agreed = []
    for what, declare, durable, is_fanout in _declarations(channel, exchange, settings):
        try:
            declare(passive=True, durable=durable)
            declare(passive=False, durable=durable)
            agreed.append(what)
        except amqp.NotFound:
            if not is_fanout:
                detail = f"there is no {what}, so no nova-scheduler has used this virtual host since the broker started"
                yield CheckResult("broker", "warning", detail, _SAME_FILES)
        except (amqp.PreconditionFailed, amqp.AccessRefused) as error:
            result = "warning" if durable and _falls_back(declare, settings) else "failed"
            yield CheckResult(
                "broker", result, f"the {what} does not suit these settings: {error.reply_text}", _SAME_FILES
            )
    if agreed:
        yield CheckResult("broker", "ok", f"as these settings declare them: {', '.join(agreed)}")


def _falls_back(declare: Callable[..., Any], settings: Settings) -> bool:
    """oslo.messaging tries again with nothing durable, which a quorum queue cannot be."""
    if settings["rabbit_quorum_queue"] or settings["rabbit_transient_quorum_queue"]:
        return False
    try:
        declare(passive=False, durable=False)
    except (amqp.PreconditionFailed, amqp.AccessRefused):
        return False
    return True


def _declarations(channel: Any, exchange: str, settings: Settings) -> Iterator[_Declaration]:
    """What an RPC server declares, and shares with Nova's services."""
    durable = settings["amqp_durable_queues"] or settings["rabbit_quorum_queue"]
    auto_delete = settings["amqp_auto_delete"]
    fanout = f"{TOPIC}_fanout"
    declare = partial(channel.exchange_declare, exchange, "topic", auto_delete=auto_delete)
    yield _Declaration(f"exchange {exchange}", declare, durable)
    declare = partial(channel.queue_declare, TOPIC, auto_delete=auto_delete, arguments=_queue_arguments(settings))
    yield _Declaration(f"queue {TOPIC}", declare, durable)
    declare = partial(channel.exchange_declare, fanout, "fanout", auto_delete=True)
    yield _Declaration(f"exchange {fanout}", declare, settings["rabbit_transient_quorum_queue"], is_fanout=True)
    if settings["rabbit_stream_fanout"]:
        age_s = settings["rabbit_transient_queues_ttl"]
        arguments = {"x-queue-type": "stream"} | ({"x-max-age": f"{age_s}s"} if age_s > 0 else {})
        declare = partial(channel.queue_declare, fanout, auto_delete=False, arguments=arguments)
        yield _Declaration(f"stream {fanout}", declare, durable=True, is_fanout=True)


def _queue_arguments(settings: Settings) -> dict[str, Any]:
    if not settings["rabbit_quorum_queue"]:
        return {"x-ha-policy": "all"} if settings["rabbit_ha_queues"] else {}
    limits = {
        "x-delivery-limit": settings["rabbit_quorum_delivery_limit"],
        "x-max-in-memory-length": settings["rabbit_quorum_max_memory_length"],
        "x-max-in-memory-bytes": settings["rabbit_quorum_max_memory_bytes"],
    }
    return {"x-queue-type": "quorum"} | {key: value for key, value in limits.items() if value}
