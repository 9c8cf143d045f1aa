"""Keeps Nova's tests off the network."""

import socket

from oslo_utils import netutils

LOOPBACK = "127.0.0.1"


def allow_only(port):
    """From now on a socket connects only to this loopback port, or with None to none, and no name is looked up."""
    resolve = socket.getaddrinfo

    def guarded(connect):
        def checked(self, address):
            if address != (LOOPBACK, port):
                raise ConnectionRefusedError(f"the harness allows no connection to {address}")
            return connect(self, address)

        return checked

    def resolve_loopback(host, *arguments, **options):
        if host not in (LOOPBACK, "localhost", None):
            raise socket.gaierror(f"the harness resolves no name: {host}")
        return resolve(host, *arguments, **options)

    socket.socket.connect = guarded(socket.socket.connect)
    socket.socket.connect_ex = guarded(socket.socket.connect_ex)
    socket.getaddrinfo = resolve_loopback
    # Importing Nova's configuration otherwise connects a socket to an outside address, to guess my_ip.
    netutils.get_my_ipv4 = lambda: LOOPBACK
    netutils.get_my_ipv6 = lambda: "::1"
