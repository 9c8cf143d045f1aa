"""Plain AMQP connections to Nova's brokers, for what oslo.messaging cannot do: look at queues, and listen in."""

import contextlib
import ssl
from collections.abc import Mapping
from typing import Any

import amqp
from oslo_config import cfg

from roost.common.errors import InvalidInput, Unavailable
from roost.common.logs import without_passwords
from roost.common.messaging.transport import RABBIT_SCHEMES, parse_url, rabbit_settings, tls_protocol
from roost.sched.nova.transport import rpc_transport

ANSWER_S = 10
BROKER_FAULTS = (OSError, ValueError, amqp.AMQPError)

Settings = Mapping[str, Any]


def connect_to_any(conf: cfg.ConfigOpts, heartbeat_s: int) -> Any:
    rpc_transport(conf).cleanup()
    url, causes = parse_url(conf), []
    if url.transport not in RABBIT_SCHEMES or not url.hosts:
        raise InvalidInput("this needs RabbitMQ, and Nova's [DEFAULT] transport_url names none")
    for host in url.hosts:
        try:
            return connect(url, host, rabbit_settings(conf, url), heartbeat_s)
        except BROKER_FAULTS as error:
            causes.append(f"{address_of(host)}: {cause_of(error)}")
    raise Unavailable(f"cannot use Nova's broker at {'; or '.join(causes)}")


def connect(url: Any, host: Any, settings: Settings, heartbeat_s: int = 0) -> Any:
    """Raises one of `BROKER_FAULTS`. The caller ends the connection with `collect`."""
    broker = amqp.Connection(
        address_of(host),
        host.username or "guest",
        host.password or "guest",
        login_method=settings["rabbit_login_method"],
        virtual_host=url.virtual_host or "/",
        ssl=settings["ssl"] and (_tls(host.hostname, settings) or True),
        heartbeat=heartbeat_s,
        connect_timeout=ANSWER_S,
        read_timeout=ANSWER_S,
        write_timeout=ANSWER_S,
    )
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(broker.collect)
        broker.connect()
        on_failure.pop_all()
    return broker


def address_of(host: Any) -> str:
    return f"{f'[{host.hostname}]' if ':' in (host.hostname or '') else host.hostname}:{host.port or 5672}"


def cause_of(error: Exception) -> str:
    return without_passwords(error) or type(error).__name__


def _tls(hostname: str, settings: Settings) -> dict[str, Any]:
    """What oslo.messaging passes to py-amqp."""
    tls = {"certfile": settings["ssl_cert_file"], "keyfile": settings["ssl_key_file"]}
    if settings["ssl_version"]:
        tls["ssl_version"] = tls_protocol(settings["ssl_version"])
    if settings["ssl_ca_file"]:
        tls |= {"ca_certs": settings["ssl_ca_file"], "cert_reqs": ssl.CERT_REQUIRED, "server_hostname": hostname}
    for bound in ("tls_minimum_version", "tls_maximum_version"):
        if settings[bound]:
            tls[bound] = ssl.TLSVersion[f"TLSv{settings[bound].replace('.', '_')}"]
    return {key: value for key, value in tls.items() if value}
