"""The scheduler's RPC methods, one module for each noun. They parse, queue work for the loop, and log."""

from roost.sched.loop.scheduler import Scheduler


class Methods:
    """The service serves every subclass that it finds in this package."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
