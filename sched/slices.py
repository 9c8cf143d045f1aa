"""Runs long reading on the loop a few milliseconds at a time, so that decisions go on in between."""

import time
from collections.abc import Callable, Iterator

from roost.common.context import Context
from roost.sched.cache import Cache
from roost.sched.loop import Loop

SLICE_S = 0.005


def read_in_slices(
    loop: Loop, context: Context, work: Callable[[Cache], Iterator[None]], limit_s: float = float("inf")
) -> None:
    """Run `work` until it ends or `limit_s` has passed. The cache may change wherever it yields."""
    steps: Iterator[None] | None = None

    def advance(cache: Cache) -> bool:
        nonlocal steps
        steps = steps or work(cache)
        pause_at = time.monotonic() + SLICE_S
        return any(time.monotonic() >= pause_at for _ in steps)

    give_up_at = time.monotonic() + limit_s
    while loop.read(context, advance) and time.monotonic() < give_up_at:
        pass
