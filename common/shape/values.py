"""Single values of extra specs. Each reader takes the key as well, so that its error can name both."""

import math
import re
from collections.abc import Callable, Collection

import os_resource_classes
from oslo_utils import strutils

from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.names import STANDARD_CLASSES, check_class
from roost.common.shape.model import Pages
from roost.common.wire import MAX_AMOUNT

MAX_GUEST_CPUS = 4096
"""The limit for a guest that has NUMA cells."""

Reader = Callable[[str, str], object]

_ORDINARY_PAGE_KB = 4
_KIB = {"": 1, "k": 1, "m": 2**10, "g": 2**20}
_BAREMETAL_CLASS = re.compile(r"(?!CUSTOM_)(baremetal[\w.-]*|\w+([.-]\w+)+)", re.ASCII)


def as_text(value: object) -> str:
    """A value as its author wrote it, before YAML or JSON gave it a type."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


def bad_value(key: str, text: str, expected: str) -> InvalidInput:
    return InvalidInput(f"{key} must be {expected}, not {quoted(text)}")


def whole(key: str, text: str, least: int = 0, most: int = MAX_AMOUNT) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not least <= int(text) <= most:
        raise bad_value(key, text, f"a whole number from {least} to {most}")
    return int(text)


def number_in(text: str) -> float | None:
    """The text as a finite number, or None."""
    try:
        number = float(text or "nan")
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def flag(key: str, text: str) -> bool:
    try:
        return strutils.bool_from_string(text, strict=True)
    except ValueError:
        raise bad_value(key, text, "true or false") from None


def one_of(key: str, text: str, choices: Collection[str]) -> str:
    if text.lower() not in choices:
        *others, last = choices
        raise bad_value(key, text, f"{', '.join(others)} or {last}")
    return text.lower()


def page_size(key: str, text: str) -> Pages | int:
    """A bare number is KiB. A unit that ends in a lower-case b is refused: Nova reads bits, which nobody intends."""
    if text.lower() in tuple(Pages):
        return Pages(text.lower())
    match = re.fullmatch(r"([0-9]{1,10}) ?(?:([kKmMgG])(?:i?B|i)?)?", text)
    size_kb = int(match[1]) * _KIB[(match[2] or "").lower()] if match else 0
    if not _ORDINARY_PAGE_KB <= size_kb <= MAX_AMOUNT or size_kb.bit_count() != 1:
        raise bad_value(key, text, "small, large, any or a page size such as 2MB, 1GB or 2048 (KiB)")
    return Pages.SMALL if size_kb == _ORDINARY_PAGE_KB else size_kb


def guest_cpus(key: str, text: str, count: int = MAX_GUEST_CPUS) -> frozenset[int]:
    """A set such as `0-7,^2` among a guest's `count` CPUs. A set that begins with `^` starts from all CPUs."""
    chosen = set(range(count)) if text.startswith("^") else set()
    left_out: set[int] = set()
    for part in filter(None, "".join(text.split()).split(",")):
        match = re.fullmatch(r"(\^?)([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not match or int(match[2]) > (last := int(match[3] or match[2])):
            raise bad_value(key, text, "a set of CPUs such as 0-3,^2")
        if last >= count:
            raise bad_value(key, text, f"within the guest's CPUs, 0-{count - 1}")
        (left_out if match[1] else chosen).update(range(int(match[2]), last + 1))
    if not chosen - left_out:
        raise bad_value(key, text, "a set of at least one CPU")
    return frozenset(chosen - left_out)


def resource_class(name: str) -> str:
    """A validated resource class. A bare-metal name such as `baremetal.hpc-small` becomes its CUSTOM_ class."""
    if _BAREMETAL_CLASS.fullmatch(name) and not did_you_mean(name, STANDARD_CLASSES):
        return check_class(os_resource_classes.normalize_name(name))
    return check_class(name)
