"""Starts a background thread."""

import threading
from collections.abc import Callable


def spawn(target: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=target, name=getattr(target, "__qualname__", None), daemon=True)
    thread.start()
    return thread
