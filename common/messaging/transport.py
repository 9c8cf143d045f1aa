"""Makes an RPC transport, and refuses at once the settings that oslo.messaging would trip over when it connects."""

import ssl
from collections.abc import Mapping, Sequence
from typing import Any

import kombu.compression
import oslo_messaging
from oslo_config import cfg

from roost.common import config
from roost.common.errors import InvalidInput
from roost.common.messaging.certificates import check_certificates
from roost.common.messaging.oslo_private import driver_options, verify_each_broker_by_its_name

RABBIT = "oslo_messaging_rabbit"
RABBIT_SCHEMES = ("rabbit", "kombu")

_NOT_A_URL = "[DEFAULT] transport_url must be like rabbit://USER:PASSWORD@HOST:5672/VHOST"


def checked_transport(conf: cfg.ConfigOpts, url: str | None = None, error_modules: Sequence[str] = ()) -> Any:
    """It does not connect yet. By default the URL is `[DEFAULT] transport_url`.

    The queue manager is always off. It names queues by host, program and a counter in a file, so two daemons on one
    host would take each other's messages, and it needs a lock folder in oslo's global configuration. Only a queue's
    own consumer uses such a name, so peers that have it on notice nothing.
    """
    parsed = parse_url(conf, url)
    parsed.query.pop("use_queue_manager", None)
    if parsed.transport.partition("+")[0] in RABBIT_SCHEMES:
        config.register(conf, {RABBIT: driver_options()})
        conf.set_override("use_queue_manager", False, RABBIT)
        _check_rabbit(rabbit_settings(conf, parsed))
    try:
        transport = oslo_messaging.get_rpc_transport(conf, parsed, list(error_modules))
    except ImportError as error:
        raise InvalidInput(f"[DEFAULT] transport_url names a driver that needs the module {error.name}") from None
    except (oslo_messaging.MessagingException, ValueError, cfg.Error):
        config.check(conf)
        raise InvalidInput(_NOT_A_URL) from None
    config.check(conf)
    verify_each_broker_by_its_name(transport)
    return transport


def parse_url(conf: cfg.ConfigOpts, url: str | None = None) -> Any:
    """It also registers `[DEFAULT] control_exchange`."""
    try:
        return oslo_messaging.TransportURL.parse(conf, url)
    except (oslo_messaging.MessagingException, ValueError, cfg.Error):
        config.check(conf)
        raise InvalidInput(_NOT_A_URL) from None  # the library's message has the password


def rabbit_settings(conf: cfg.ConfigOpts, url: Any) -> dict[str, Any]:
    """The driver's options as it sees them: those in the URL's query override those in the file."""
    options = {option.dest: option for option in driver_options()}
    settings = {name: conf[RABBIT][name] for name in options}
    if any("@" in f"{name}{text}" for name, text in url.query.items() if name not in options):
        raise InvalidInput(_NOT_A_URL)  # a ? in a password
    for name, text in url.query.items():
        if name not in options:
            raise InvalidInput(f"[DEFAULT] transport_url has the parameter {name}, which is no option of [{RABBIT}]")
        try:
            settings[name] = options[name].type(text)
        except ValueError as error:
            raise InvalidInput(f"[DEFAULT] transport_url has a parameter {name} that is not valid: {error}") from None
    return settings


def tls_protocol(name: str) -> int | None:
    """The value of `ssl_version`, which names one of the `ssl` module's constants in any letter case."""
    known = {
        key.lower(): value for key, value in vars(ssl).items() if key.startswith(("PROTOCOL_TLSv", "PROTOCOL_SSLv"))
    }
    return known.get(f"protocol_{name.lower()}")


def _check_rabbit(settings: Mapping[str, Any]) -> None:
    quorum = settings["rabbit_quorum_queue"] or settings["rabbit_transient_quorum_queue"]
    stream, compression = settings["rabbit_stream_fanout"], settings["kombu_compression"]
    faults = {
        "rabbit_ha_queues needs rabbit_quorum_queue = false and rabbit_transient_quorum_queue = false": (
            settings["rabbit_ha_queues"] and quorum
        ),
        "rabbit_stream_fanout needs rabbit_transient_quorum_queue = true": (
            stream and not settings["rabbit_transient_quorum_queue"]
        ),
        "rabbit_stream_fanout needs a rabbit_qos_prefetch_count above 0": (
            stream and settings["rabbit_qos_prefetch_count"] <= 0
        ),
        "conn_pool_min_size cannot be above rpc_conn_pool_size": (
            settings["conn_pool_min_size"] > settings["rpc_conn_pool_size"]
        ),
        "heartbeat_rate cannot be 0": not settings["heartbeat_rate"],
        f"kombu_compression names a method that is not installed: {compression}": (
            compression and not _can_compress(compression)
        ),
        f"ssl_version names a protocol that this Python lacks: {settings['ssl_version']}": (
            settings["ssl"] and settings["ssl_version"] and tls_protocol(settings["ssl_version"]) is None
        ),
    }
    for fault, found in faults.items():
        if found:
            raise InvalidInput(f"[{RABBIT}] {fault}")
    if settings["ssl"]:
        check_certificates(f"[{RABBIT}]", ("ssl_ca_file", "ssl_cert_file", "ssl_key_file"), settings)


def _can_compress(method: str) -> bool:
    try:
        kombu.compression.get_encoder(method)  # type: ignore[no-untyped-call]
    except KeyError:
        return False
    return True
