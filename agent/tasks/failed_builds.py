"""Counts the builds that have failed on each node, so that schedulers try other nodes first."""

from collections.abc import Callable

FORGET_S = 1800.0
"""A node that is the last choice may never get the build that would clear it, so a failure also lapses."""
MAX_COUNTED = 100


class FailedBuilds:
    """Not thread-safe."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._times: dict[str, list[float]] = {}

    def record(self, node: str, *, failed: bool) -> bool:
        """A success clears the node. Returns whether its count has changed."""
        before = self._times.pop(node, [])
        if failed:
            self._times[node] = [*before, self._clock()][-MAX_COUNTED:]
        return failed or bool(before)

    def count(self, node: str) -> int:
        times = self._times.get(node)
        return sum(self._clock() - at < FORGET_S for at in times) if times else 0
