"""The scheduler's RPC methods, one module for each noun. They parse, queue work for the loop, and log."""

from roost.sched.core import Core


class Methods:
    """The service serves every subclass that it finds in this package."""

    def __init__(self, core: Core) -> None:
        self._core = core
