"""The entry point of roost-scheduler."""

from roost.common import concurrency


def main() -> None:
    concurrency.choose("threading")

    from roost.common import daemon
    from roost.sched.service import OPTIONS, SchedulerService

    daemon.run("roost-scheduler", OPTIONS, SchedulerService)
