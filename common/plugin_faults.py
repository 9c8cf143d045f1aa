"""What becomes of a fault in a third party's code, whichever kind of plug-in it is."""

from collections.abc import Iterator
from contextlib import contextmanager

from roost.common.errors import InvalidInput, RoostError

FAULTS = (Exception, SystemExit)
"""A library may call `sys.exit`, which would silently end the thread that runs the plug-in."""


@contextmanager
def starting(name: str, option: str) -> Iterator[None]:
    """A plug-in that fails within stops start-up, by name."""
    try:
        yield
    except FAULTS as error:
        raise InvalidInput(f"{option} names {name}, which cannot start: {cause_of(error)}") from None


def cause_of(error: BaseException) -> str:
    return one_line(error.message if isinstance(error, RoostError) else f"{type(error).__name__}: {error}")


def one_line(text: object) -> str:
    return " ".join(str(text).split())[:300]
