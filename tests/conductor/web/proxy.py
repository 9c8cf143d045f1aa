"""A reverse proxy on loopback that serves a conductor by HTTPS under a path prefix, and can hang or fail."""

import contextlib
import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.rig.certificates import issue

PREFIX = "/clouds/east"


class Proxy:
    def __init__(self, target_url, folder):
        self.target, self.requests, self.is_failing = urlsplit(target_url).netloc, [], False
        self.answering = threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.proxy, tls = self, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._server.handle_error = lambda *_: None  # a browser drops connections as it likes
        tls.load_cert_chain(issue(folder)[1])
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"https://127.0.0.1:{self._server.server_port}{PREFIX}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy, body = self.server.proxy, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        if "/v1/" in self.path:
            proxy.answering.wait()
        if not self.path.startswith(f"{PREFIX}/") or (proxy.is_failing and "/v1/" in self.path):
            self.send_error(502)
            return
        with contextlib.closing(http.client.HTTPConnection(proxy.target)) as connection:
            connection.request(self.command, self.path.removeprefix(PREFIX), body or None, dict(self.headers))
            answer = connection.getresponse()
            content = answer.read()
        self.send_response(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
