"""The HTTP server, with and without TLS, in both modes of concurrency."""

import contextlib
import http.client
import socket
import ssl
import subprocess
import sys
import threading
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trustme

from roost.common.errors import InvalidInput
from roost.common.http.server import HttpServer, tls_of
from tests.rig.placement import View

SERVER = """
import sys
from roost.common.daemon import concurrency
concurrency.choose(sys.argv[1])
import time
from types import SimpleNamespace
from roost.common.http.server import HttpServer, tls_of

def application(environ, start_response):
    body = environ["wsgi.url_scheme"].encode() * 100_000
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]

conf = SimpleNamespace(api=SimpleNamespace(tls_cert_file=sys.argv[2], tls_key_file=None))
server = HttpServer("127.0.0.1:0", "bind", tls_of(conf))
server.start(application)
print(server.url, flush=True)
time.sleep(200)
"""


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pem"), trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca")
    authority.private_key_pem.write_to_path(folder / "other-key")
    issued.cert_chain_pems[0].write_to_path(folder / "cert")
    issued.private_key_pem.write_to_path(folder / "key")
    issued.private_key_and_cert_chain_pem.write_to_path(folder / "both")
    return folder


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("mode", ["threading", "eventlet"])
def test_idle_and_slow_connections_stall_no_one(mode, scheme, pem, monkeypatch):
    monkeypatch.delenv("ROOST_CONCURRENCY", raising=False)
    command = [sys.executable, "-P", "-c", SERVER, mode, pem / "both" if scheme == "https" else ""]
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        stack.callback(server.kill)
        url = urlsplit(server.stdout.readline().decode().strip())
        assert url.scheme == scheme
        for opening in [b"", b"\x16\x03\x01" if scheme == "https" else b"GET / HT"] * 40 + [b"GET / HTTP/1.0\r\n\r\n"]:
            stack.enter_context(socket.create_connection((url.hostname, url.port))).sendall(opening)
        # Well under the 30 s after which the server would give up on the others.
        connection = http.client.HTTPConnection(url.netloc, timeout=20)
        if scheme == "https":
            trusting = ssl.create_default_context(cafile=pem / "ca")
            connection = http.client.HTTPSConnection(url.netloc, timeout=20, context=trusting)
        stack.callback(connection.close)
        for body in (None, b"unread", None):
            connection.request("PUT", "/", body)
            assert connection.getresponse().read() == scheme.encode() * 100_000
        server.kill()
        assert server.stderr.read() == b""


def test_both_ports_speak_tls_and_stop_with_a_handshake_under_way(local_cloud, pem):
    cloud = local_cloud(settings={"api": {"tls_cert_file": pem / "cert", "tls_key_file": pem / "key"}})
    view = View.of(cloud)
    view.session.verify = str(pem / "ca")
    conductor = view.session.get(f"{cloud.url}/healthcheck", verify=view.session.verify)
    assert conductor.ok and conductor.url.startswith("https://")
    with socket.create_connection(("127.0.0.1", urlsplit(view.url).port), timeout=20) as slow:
        slow.sendall(b"\x16\x03\x01")
        assert view.call("PUT", "/traits/CUSTOM_A").headers["Location"] == f"{view.url}/traits/CUSTOM_A"
        assert view.url.startswith("https://")
        cloud.stop("scheduler")
        assert not slow.recv(100).startswith(b"HTTP")


@pytest.mark.parametrize(
    "files", [{"cert": "missing"}, {"cert": "cert"}, {"cert": "cert", "key": "other-key"}, {"key": "key"}], ids=str
)
def test_a_bad_certificate_stops_start_up(local_cloud, pem, files):
    with pytest.raises(InvalidInput, match="tls_cert_file"):
        local_cloud(settings={"api": {f"tls_{what}_file": pem / name for what, name in files.items()}})


def test_a_reply_under_way_at_a_stop_is_still_encrypted(pem):
    arrived = threading.Event()

    def application(environ, start_response):
        arrived.set()
        time.sleep(2)  # meanwhile the stop shuts down reading on this connection
        start_response("200 OK", [("Content-Length", "6")])
        return [b"secret"]

    tls = tls_of(SimpleNamespace(api=SimpleNamespace(tls_cert_file=pem / "both", tls_key_file=None)))
    server = HttpServer("127.0.0.1:0", "bind", tls)
    server.start(application)
    trusting = ssl.create_default_context(cafile=pem / "ca")
    with contextlib.closing(
        http.client.HTTPSConnection(urlsplit(server.url).netloc, timeout=20, context=trusting)
    ) as client:
        client.request("GET", "/")
        assert arrived.wait(20)
        server.stop()
        assert client.getresponse().read() == b"secret"
