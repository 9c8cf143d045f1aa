"""A TCP relay on loopback, whose connections can be cut, and which can be led to another server."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self, target_port):
        self.lead_to(target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self._open = set()
        self.blocked = False

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _close(self._listener)
        self.cut()

    def before(self, url):
        """The URL of the target, changed to go through the relay."""
        return url.replace(f":{self._target[1]}/", f":{self.port}/")

    def lead_to(self, port):
        """Send new connections to another port. Open ones stay where they are, as behind a load balancer."""
        self._target = ("127.0.0.1", port)

    def cut(self):
        for each in list(self._open):
            _close(each)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.socket()
                if self.blocked or far.connect_ex(self._target):
                    near.close()
                    far.close()
                    continue
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._open.add(source)
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
        self._open.discard(source)
        _close(source)
        _close(sink)


def _close(channel):
    with contextlib.suppress(OSError):
        channel.shutdown(socket.SHUT_RDWR)
    channel.close()
