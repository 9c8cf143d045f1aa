"""Finds the keys of a configuration file that seem meant for Roost but have no effect: typos and misplaced keys.

A file may serve several daemons, or be a whole nova.conf, so a key that is merely unknown is not reported.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from roost.common.config.ini import ConfigFile
from roost.common.errors import did_you_mean

Known = Mapping[str, Mapping[str, str]]
"""By section, the keys that this process reads. An old name maps to its new one, and any other to ""."""

_CONFUSED_SECTIONS = ("DEFAULT", "agent", "compute", "filter_scheduler", "metrics", "scheduler")
"""The sections among which people misplace a key."""
_MULTI_SECTION_KEYS = ("bind", "driver", "host", "resource_plugins", "workers")
"""Keys that are valid in several sections."""
_HOST_CAPACITY_KEY = re.compile(r"(initial_)?(cpu|ram|disk)_allocation_ratio|reserved_host_(cpus|memory_mb|disk_mb)")
_ALWAYS_ON = ("track_instance_changes", "pci_in_placement")
"""Nova's options in [filter_scheduler] that turn on something that Roost always does."""
_MAX_KEY = 100


def ineffective_options(file: ConfigFile, known: Known) -> Iterator[str]:
    for section, keys in file.sections.items():
        for key, values in keys.items():
            if len(key) <= _MAX_KEY and (problem := _why_ineffective(section, key, values[-1], known)):
                yield f"{file.path}: [{section}] {key} {problem}"


def _why_ineffective(section: str, key: str, value: str, known: Known) -> str | None:
    here = known.get(section, {})
    if key in here:
        return f"is an old name; write {here[key]}" if here[key] else None
    if section == "default":
        return "has no effect: the section is [DEFAULT], in capitals"
    if section == "compute" and _HOST_CAPACITY_KEY.fullmatch(key):
        return "has no effect: it belongs in [DEFAULT]"
    if key == "query_placement_for_routed_network_aggregates" and value.lower() in ("true", "yes", "on", "1"):
        return "has no effect: Roost does not ask Neutron about networks"
    if meant := _mistyped(key, here):
        return f"has no effect; did you mean {meant}?"
    for right_section in (name for name, keys in known.items() if keys.get(key) == ""):
        if _mistyped(section, [right_section]) or (
            section in _CONFUSED_SECTIONS and right_section in _CONFUSED_SECTIONS and key not in _MULTI_SECTION_KEYS
        ):
            return f"has no effect: it belongs in [{right_section}]"
    if section == "filter_scheduler" and here and key not in _ALWAYS_ON:
        return f"has no effect: no filter or weigher reads it{did_you_mean(key, here)}"
    return None


def _mistyped(word: str, known: Collection[str]) -> str | None:
    """The known word that differs only in case and dashes, or by a typo: one letter, or two in a long word."""
    plain = word.lower().replace("-", "_").replace(" ", "_")
    for name in difflib.get_close_matches(plain, [name.lower() for name in known], n=1, cutoff=0.75):
        edits = [code for code in difflib.SequenceMatcher(None, plain, name).get_opcodes() if code[0] != "equal"]
        distance = sum(max(end - start, other_end - other_start) for _, start, end, other_start, other_end in edits)
        if distance <= (2 if len(name) > 13 or sorted(plain) == sorted(name) else 1):
            return next(each for each in known if each.lower() == name)
    return None
