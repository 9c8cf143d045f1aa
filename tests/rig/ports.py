"""Loopback ports for the servers that tests start.

They lie below the range from which the kernel gives ports to clients, so no connection takes one between its choice and
its use, or while its server is stopped. Each process takes a block of its own, by keeping the block's first port bound.
"""

import functools
import itertools
import socket

FIRST, LAST, BLOCK = 12000, 32000, 500


def free_port():
    _, ports = _own_block()
    for port in itertools.islice(ports, BLOCK):
        if probe := _bound(port):
            probe.close()
            return port
    raise RuntimeError("every port of this process's block is in use")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@functools.cache
def _own_block():
    for start in range(FIRST, LAST, BLOCK):
        if lock := _bound(start):
            return lock, itertools.cycle(range(start + 1, start + BLOCK))
    raise RuntimeError("every block of ports is taken")


def _bound(port):
    probe = socket.socket()
    try:
        probe.bind(("127.0.0.1", port))
    except OSError:
        probe.close()
        return None
    return probe
