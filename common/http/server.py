"""Serves a WSGI application, with or without TLS, under native threads or under eventlet.

No client blocks another: an idle connection holds no thread, and a slow one, even in its TLS handshake, holds only
its own.
"""

import contextlib
import ipaddress
import logging
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from oslo_config import cfg

from roost.common.daemon.concurrency import is_green
from roost.common.daemon.threads import spawn
from roost.common.errors import Conflict, InvalidInput, quoted
from roost.common.http.health import Application
from roost.common.http.threaded import BACKLOG, IDLE_S, MAX_REQUESTS, ThreadedServer, defer_handshake

LOG = logging.getLogger(__name__)

MAX_DISCARDED_BYTES = 64 * 1024 * 1024

_CHUNK = 64 * 1024


def tls_of(conf: cfg.ConfigOpts) -> ssl.SSLContext | None:
    """The TLS context for `[api] tls_cert_file` and `tls_key_file`, or None if neither is set."""
    certificate, key = conf.api.tls_cert_file, conf.api.tls_key_file
    if not certificate:
        if key:
            raise InvalidInput("[api] tls_key_file is set, so tls_cert_file must be set too")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        context.load_cert_chain(certificate, key or None, password=lambda: "")  # or OpenSSL would prompt for one
    except OSError as error:
        raise InvalidInput(
            f"[api] tls_cert_file and tls_key_file must be a PEM certificate and its key, with no passphrase; "
            f"cannot load {certificate} with {key or 'the key in it'}: {error.strerror}"
        ) from None
    return context


class HttpServer:
    """`bind` is HOST:PORT; with port 0 the system chooses one, which `url` shows after `start`."""

    def __init__(self, bind: str, option: str, tls: ssl.SSLContext | None = None) -> None:
        host, _, port = bind.rpartition(":")
        if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
            raise InvalidInput(f"{option} must be HOST:PORT, not {quoted(bind)}")
        self._option = option
        self._host, self._port = host.strip("[]"), int(port)
        self._tls = tls
        self._scheme = "https" if tls else "http"
        self._stop: Callable[[], object] = lambda: None

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
        return f"{self._scheme}://{f'[{host}]' if ':' in host else host}:{self._port}"

    @property
    def is_loopback(self) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self._host).is_loopback
        return self._host == "localhost"

    def start(self, application: Application) -> None:
        application = partial(_serve, application, self._scheme)
        try:
            self._stop = self._start_green(application) if is_green() else self._start_native(application)
        except OSError as error:
            raise Conflict(f"cannot listen on {self._host}:{self._port} ({self._option}): {error}") from None

    def stop(self) -> None:
        self._stop()

    def _start_native(self, application: Application) -> Callable[[], object]:
        server = ThreadedServer((self._host, self._port), application, self._tls)
        server.prepare()
        self._port = int(server.bind_addr[1])
        spawn(server.serve)
        return server.stop

    def _start_green(self, application: Application) -> Callable[[], object]:
        import eventlet
        import eventlet.wsgi

        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        listener = eventlet.listen((self._host, self._port), family, BACKLOG, reuse_port=False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]

        class Protocol(eventlet.wsgi.HttpProtocol):  # type: ignore[misc]
            def handle(self) -> None:
                # Otherwise each failed handshake prints a trace.
                with contextlib.suppress(OSError):
                    super().handle()

        server = eventlet.spawn(
            eventlet.wsgi.server,
            defer_handshake(listener, self._tls) if self._tls else listener,
            application,
            logging.getLogger("eventlet.wsgi"),
            protocol=Protocol,
            max_size=8 * MAX_REQUESTS,
            log_output=False,
            socket_timeout=IDLE_S,
            debug=False,
        )

        def stop() -> None:
            server.kill(SystemExit)
            server.wait()

        return stop


def _serve(application: Application, scheme: str, environ: dict[str, Any], start: Any) -> Iterator[bytes]:
    """Run the application, then drain any unread body, or a client that is still sending would miss the reply."""
    environ["wsgi.url_scheme"] = scheme
    body, length = environ["wsgi.input"], environ.get("CONTENT_LENGTH") or "0"
    if not (length.isascii() and length.isdigit() and len(length) < 20):
        start("400 Bad Request", [("Content-Length", "0"), ("Connection", "close")])
        return
    try:
        answer = application(environ, start)
    except Exception:
        LOG.exception("a request failed outside the API")
        start("500 Internal Server Error", [("Content-Length", "0")], sys.exc_info())
        return
    yield from answer
    with contextlib.suppress(OSError):
        for _ in range(0, min(int(length), MAX_DISCARDED_BYTES), _CHUNK):
            if not body.read(_CHUNK):
                break
