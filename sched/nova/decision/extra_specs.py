"""Which of a flavor's extra specs decide its shape under Nova.

A running server keeps its own copy of its flavor, which nobody can correct. So, like nova-scheduler, Roost ignores a
key that it does not know, and a bad value of a key that does not bear on placement.
"""

import re
from collections.abc import Iterator, Mapping

from oslo_utils.strutils import bool_from_string

from roost.common.errors import InvalidInput, quoted
from roost.common.shape.hardware import why_unknown
from roost.common.shape.values import resource_class

_HARDWARE = re.compile(
    r"hw:(cpu_(policy|thread_policy|dedicated_mask|realtime|realtime_mask)|emulator_threads_policy|mem_encryption"
    r"|mem_page_size|numa_nodes|numa_(cpus|mem)\.(0|[1-9][0-9]*)|pci_numa_affinity_policy|pmem|tpm_(model|version))"
)
_GROUP_KEY = re.compile(r"(resources|trait)[a-zA-Z0-9_-]{0,64}:(.*)")
_FLAGS = ("hw:cpu_realtime", "hw:mem_encryption")
_MAKE_CELLS = ("hw:numa_nodes", "hw:mem_page_size", "hw:pmem")


def shape_specs(specs: Mapping[str, str]) -> dict[str, str]:
    found = {
        key: str(bool_from_string(text)) if key in _FLAGS else text
        for key, text in specs.items()
        if text.strip()
        and (_HARDWARE.fullmatch(key) or _GROUP_KEY.fullmatch(key) or key == "group_policy")
        and not _why_invalid(key, text)
    }
    if not any(key in found for key in _MAKE_CELLS):
        return {key: text for key, text in found.items() if not key.startswith("hw:numa_")}
    return found


def why_ignored(specs: Mapping[str, str]) -> Iterator[str]:
    """A message for each key that is ignored, though it was probably meant to have an effect."""
    return filter(None, (why_unknown(key) or _why_invalid(key, text) for key, text in specs.items()))


def _why_invalid(key: str, text: str) -> str:
    parts = _GROUP_KEY.fullmatch(key)
    if key == "group_policy":
        is_valid = text in ("none", "isolate")
    elif parts and parts[1] == "trait":
        is_valid = text in ("required", "forbidden")
    elif parts:
        is_valid = text.strip().isdecimal() and _is_class(parts[2])
    else:
        is_valid = True
    return "" if is_valid else f"invalid extra spec {quoted(f'{key}={text}')}"


def _is_class(name: str) -> bool:
    try:
        return resource_class(name) == name
    except InvalidInput:
        return False
