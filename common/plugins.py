"""Loads plug-ins from entry points, and turns their exceptions into error messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import TypeVar

from stevedore import DriverManager

from roost.common.errors import InvalidInput, RoostError, did_you_mean, quoted

T = TypeVar("T")

FAULTS = (Exception, SystemExit)
"""A library may call `sys.exit`, which would silently end the thread that runs the plug-in."""


def plugin_names(namespace: str) -> list[str]:
    return sorted(entry_points(group=namespace).names)


def load_plugin(namespace: str, name: str, base: type[T], option: str) -> type[T]:
    """The plug-in class that `option` names. Raises `InvalidInput`, naming the plug-in, if it cannot be loaded."""
    known = plugin_names(namespace)
    if name not in known:
        hint = did_you_mean(name, known) or (f"; installed are {', '.join(known)}" if known else "")
        raise InvalidInput(f"{option} names {quoted(name)}, which is not installed{hint}")
    try:
        manager: DriverManager[object] = DriverManager(namespace, name, invoke_on_load=False)
    except FAULTS as error:
        raise InvalidInput(f"{option} names {name}, which cannot be loaded: {cause_of(error)}") from None
    found = manager.driver
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InvalidInput(f"{option} names {name}, which is not a {base.__name__}")
    return found


@contextmanager
def starting(name: str, option: str) -> Iterator[None]:
    """Turn an exception in the block into an `InvalidInput` that names the plug-in and stops start-up."""
    try:
        yield
    except FAULTS as error:
        raise InvalidInput(f"{option} names {name}, which cannot start: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    return one_line(error.message if isinstance(error, RoostError) else f"{type(error).__name__}: {error}")


def one_line(text: object) -> str:
    return " ".join(str(text).split())[:300]
