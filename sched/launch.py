"""The entry point of roost-scheduler."""

from roost.common.daemon import concurrency


def main() -> None:
    concurrency.choose("threading")

    from roost.common.daemon import shell
    from roost.sched.service import OPTIONS, SchedulerService

    shell.run("roost-scheduler", OPTIONS, SchedulerService)
