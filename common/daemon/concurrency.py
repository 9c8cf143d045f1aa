"""Chooses between eventlet and native threads, and tunes the garbage collector, before anything else is imported."""

import gc
import os
import sys
import warnings

MODES = ("eventlet", "threading")
YOUNG_OBJECTS = 20_000
"""With Python's default, the objects of a request in progress outlive several collections, and so cause full ones."""


def choose(default: str, young_objects: int = YOUNG_OBJECTS) -> None:
    """All of Roost is plain threading code, so under eventlet it only needs monkey-patching."""
    mode = os.environ.get("ROOST_CONCURRENCY") or default
    if mode not in MODES:
        print(f"ROOST_CONCURRENCY must be eventlet or threading, not {mode!r}", file=sys.stderr)
        raise SystemExit(2)
    quiet_eventlet_import()
    gc.set_threshold(young_objects)
    if mode == "eventlet":
        os.environ.setdefault("PSYCOPG_WAIT_FUNC", "wait_selector")
        import eventlet

        eventlet.monkey_patch()


def quiet_eventlet_import() -> None:
    """The oslo libraries import eventlet even when it is unused. Make that import fast and free of warnings."""
    os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")
    warnings.filterwarnings("ignore", message=r"\s*Eventlet is deprecated")


def is_green() -> bool:
    patcher = sys.modules.get("eventlet.patcher")
    return patcher is not None and bool(patcher.is_monkey_patched("thread"))
