"""Runs the many small requests of one stage in parallel, and prints its progress."""

import sys
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CALLERS = 8
EVERY_S = 2.0


def stage(title: str, work: Callable[[T], R], items: Collection[T], callers: int = CALLERS) -> list[R]:
    results: list[R] = []
    shown_at = time.monotonic()
    threads = ThreadPoolExecutor(callers)
    try:
        for result in threads.map(work, items):
            results.append(result)
            if len(results) == len(items) or time.monotonic() > shown_at + EVERY_S:
                print(f"{title}: {len(results)} of {len(items)}", file=sys.stderr, flush=True)
                shown_at = time.monotonic()
    finally:
        threads.shutdown(cancel_futures=True)
    return results
