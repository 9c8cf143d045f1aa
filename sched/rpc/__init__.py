"""Handlers of the methods that `SchedulerClient` declares, one module for each noun. They queue work for the loop."""

from roost.sched.loop.scheduler import Scheduler


class Methods:
    """Base class of RPC handlers. `SchedulerService` serves every subclass that it finds in this package."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
