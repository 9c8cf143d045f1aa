"""cheroot's WSGI server with its own thread pool, set up so that one caller cannot hold up another.

By default cheroot has a fixed number of threads, gives one to each connection before it has sent anything, and makes
TLS handshakes in its accept loop.
"""

import logging
import socket
import ssl
from typing import Any

from cheroot import server, wsgi
from cheroot.makefile import MakeFile
from cheroot.ssl import Adapter

from roost.common.http.health import Application

LOG = logging.getLogger(__name__)

MAX_REQUESTS = 512
"""How many requests are read or served at once."""
BACKLOG = 1024
IDLE_S = 30
MAX_HEADER_BYTES = 64 * 1024

_SPARE_THREADS = 2
_MAX_KEPT_BODY_BYTES = 64 * 1024


def defer_handshake(connection: socket.socket, tls: ssl.SSLContext) -> ssl.SSLSocket:
    """The handshake is left to the first read, so that it is not made in the accept loop."""
    return tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)


class _Request(server.HTTPRequest):
    def send_headers(self) -> None:
        # To keep the connection, cheroot would first read any unread part of the body into memory.
        if self.chunked_read or not 0 <= int(self.inheaders.get(b"Content-Length", 0)) <= _MAX_KEPT_BODY_BYTES:
            self.close_connection = True
        super().send_headers()


class _Connection(server.HTTPConnection):
    RequestHandlerClass = _Request


class ThreadedServer(wsgi.Server):
    """`stop` answers the requests that have been fully received, and waits for no others."""

    ConnectionClass = _Connection
    max_request_header_size = MAX_HEADER_BYTES
    keep_alive_conn_limit = BACKLOG // 2

    def __init__(self, address: tuple[str, int], application: Application, tls: ssl.SSLContext | None) -> None:
        super().__init__(
            address,
            application,
            numthreads=_SPARE_THREADS,
            max=MAX_REQUESTS,
            server_name="roost",
            request_queue_size=BACKLOG,
            timeout=IDLE_S,
            shutdown_timeout=0,
            accepted_queue_size=BACKLOG,
            accepted_queue_timeout=0,
        )
        self.ssl_adapter = _TlsAdapter(tls) if tls else None

    def process_conn(self, conn: server.HTTPConnection) -> None:
        if conn.last_used is None:
            self.put_conn(conn)  # a new connection waits with the idle ones until it has something to read
            return
        if self.requests.idle - self.requests.qsize < _SPARE_THREADS:
            self.requests.grow(_SPARE_THREADS)
        super().process_conn(conn)

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        LOG.debug("%s", msg, exc_info=traceback)


class _TlsSocket(ssl.SSLSocket):
    def shutdown(self, how: int) -> None:
        # At a stop, cheroot shuts down reading. SSLSocket would also drop TLS, and send the reply in the clear.
        socket.socket.shutdown(self, how)


class _TlsAdapter(Adapter):
    def __init__(self, tls: ssl.SSLContext) -> None:
        tls.sslsocket_class = _TlsSocket
        self._tls = tls

    def bind(self, sock: socket.socket) -> socket.socket:
        return sock

    def wrap(self, sock: socket.socket) -> tuple[socket.socket, dict[str, str]]:
        return defer_handshake(sock, self._tls), self.get_environ()

    def get_environ(self) -> dict[str, str]:
        return {}

    def makefile(self, sock: socket.socket, mode: str = "r", bufsize: int = -1) -> Any:
        return MakeFile(sock, mode, bufsize)
