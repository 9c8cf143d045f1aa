"""Serves a WSGI application, under native threads or under eventlet."""

import contextlib
import ipaddress
import logging
import socket
from collections.abc import Callable
from typing import Any

from cheroot import wsgi

from roost.common.concurrency import is_green
from roost.common.daemon import spawn
from roost.common.errors import Conflict, InvalidInput, quoted
from roost.common.monitoring import Application

LOG = logging.getLogger(__name__)

THREADS = 16
BACKLOG = 1024
IDLE_S = 30
MAX_HEADER_BYTES = 64 * 1024


class HttpServer:
    """`bind` is HOST:PORT; with port 0 the system chooses one, which `url` shows after `start`."""

    def __init__(self, bind: str, option: str) -> None:
        host, _, port = bind.rpartition(":")
        if not host or not (port.isascii() and port.isdigit()) or int(port) > 65535:
            raise InvalidInput(f"{option} must be HOST:PORT, not {quoted(bind)}")
        self._option = option
        self._host, self._port = host.strip("[]"), int(port)
        self._stop: Callable[[], object] = lambda: None

    @property
    def url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._host, self._host)
        return f"http://[{host}]:{self._port}" if ":" in host else f"http://{host}:{self._port}"

    @property
    def is_loopback(self) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(self._host).is_loopback
        return self._host == "localhost"

    def start(self, application: Application) -> None:
        try:
            self._stop = self._start_green(application) if is_green() else self._start_native(application)
        except OSError as error:
            raise Conflict(f"cannot listen on {self._host}:{self._port} ({self._option}): {error}") from None

    def stop(self) -> None:
        self._stop()

    def _start_native(self, application: Application) -> Callable[[], object]:
        server: Any = wsgi.Server(
            (self._host, self._port),
            application,
            THREADS,
            "roost",
            request_queue_size=BACKLOG,
            timeout=IDLE_S,
        )
        server.max_request_header_size = MAX_HEADER_BYTES
        server.keep_alive_conn_limit = BACKLOG // 2
        server.error_log = lambda msg="", level=20, traceback=False: LOG.debug("%s", msg, exc_info=traceback)
        server.prepare()
        self._port = server.bind_addr[1]
        spawn(server.serve)
        return server.stop  # type: ignore[no-any-return]

    def _start_green(self, application: Application) -> Callable[[], object]:
        import eventlet
        import eventlet.wsgi

        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        listener = eventlet.listen((self._host, self._port), family, BACKLOG, reuse_port=False)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._port = listener.getsockname()[1]
        quiet = logging.getLogger("eventlet.wsgi")
        server = eventlet.spawn(
            eventlet.wsgi.server,
            listener,
            application,
            quiet,
            log_output=False,
            socket_timeout=IDLE_S,
            debug=False,
        )

        def stop() -> None:
            server.kill(SystemExit)
            server.wait()

        return stop
