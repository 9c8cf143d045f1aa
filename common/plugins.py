"""Loads plug-ins from entry points."""

from importlib.metadata import entry_points
from typing import TypeVar

from stevedore import DriverManager

from roost.common.errors import InvalidInput, did_you_mean, quoted

T = TypeVar("T")


def plugin_names(namespace: str) -> list[str]:
    return sorted(entry_points(group=namespace).names)


def load_plugin(namespace: str, name: str, base: type[T], option: str) -> type[T]:
    """The class that `option` names. One that cannot be loaded raises `InvalidInput`, by name."""
    known = plugin_names(namespace)
    if name not in known:
        hint = did_you_mean(name, known) or (f"; installed are {', '.join(known)}" if known else "")
        raise InvalidInput(f"{option} names {quoted(name)}, which is not installed{hint}")
    try:
        manager: DriverManager[object] = DriverManager(namespace, name, invoke_on_load=False)
    except Exception as error:
        raise InvalidInput(f"{option} names {name}, which cannot be loaded: {error}") from None
    found = manager.driver
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InvalidInput(f"{option} names {name}, which is not a {base.__name__}")
    return found
