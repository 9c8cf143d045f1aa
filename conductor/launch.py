"""The entry point of roost-conductor."""

from roost.common import concurrency


def main() -> None:
    concurrency.choose("eventlet")

    from roost.common import daemon
    from roost.conductor.service import OPTIONS, ConductorService

    daemon.run("roost-conductor", OPTIONS, ConductorService)
