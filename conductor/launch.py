"""The entry point of roost-conductor."""

from roost.common.daemon import concurrency


def main() -> None:
    concurrency.choose("eventlet")

    from roost.common.daemon import shell
    from roost.conductor.service import OPTIONS, ConductorService

    shell.run("roost-conductor", OPTIONS, ConductorService)
