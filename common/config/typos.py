"""Finds the keys of a configuration file that look meant for Roost, and have no effect.

A file may serve several daemons, or be a whole nova.conf, so a key that is merely unknown proves nothing.
"""

import difflib
import re
from collections.abc import Collection, Iterator, Mapping

from roost.common.config.ini import ConfigFile
from roost.common.errors import did_you_mean

Known = Mapping[str, Mapping[str, str]]
"""By section, the keys that this process reads. An old name maps to its new one, and any other to ""."""

_NEIGHBOURS = ("DEFAULT", "agent", "compute", "filter_scheduler", "metrics", "scheduler")
"""The sections among which people misplace a key."""
_COMMON_WORDS = ("bind", "driver", "host", "resource_plugins", "workers")
"""Keys that rightly stand in several sections."""
_OF_HOSTS = re.compile(r"(initial_)?(cpu|ram|disk)_allocation_ratio|reserved_host_(cpus|memory_mb|disk_mb)")
_NEEDLESS = ("track_instance_changes", "pci_in_placement")
"""Nova's options in [filter_scheduler] that choose what Roost always does."""
_MAX_KEY = 100


def ineffective_options(file: ConfigFile, known: Known) -> Iterator[str]:
    for section, keys in file.sections.items():
        for key, values in keys.items():
            if len(key) <= _MAX_KEY and (doubt := _why_ineffective(section, key, values[-1], known)):
                yield f"{file.path}: [{section}] {key} {doubt}"


def _why_ineffective(section: str, key: str, value: str, known: Known) -> str | None:
    here = known.get(section, {})
    if key in here:
        return f"is an old name; write {here[key]}" if here[key] else None
    if section == "default":
        return "has no effect: the section is [DEFAULT], in capitals"
    if section == "compute" and _OF_HOSTS.fullmatch(key):
        return "has no effect: it belongs in [DEFAULT]"
    if key == "query_placement_for_routed_network_aggregates" and value.lower() in ("true", "yes", "on", "1"):
        return "has no effect: Roost does not ask Neutron about networks"
    if meant := _mistyped(key, here):
        return f"has no effect; did you mean {meant}?"
    for home in (name for name, keys in known.items() if keys.get(key) == ""):
        if _mistyped(section, [home]) or (section in _NEIGHBOURS and home in _NEIGHBOURS and key not in _COMMON_WORDS):
            return f"has no effect: it belongs in [{home}]"
    if section == "filter_scheduler" and here and key not in _NEEDLESS:
        return f"has no effect: no filter or weigher reads it{did_you_mean(key, here)}"
    return None


def _mistyped(word: str, known: Collection[str]) -> str | None:
    """The known word that differs only in case and dashes, or by a slip: one letter, or two in a long word."""
    plain = word.lower().replace("-", "_").replace(" ", "_")
    for name in difflib.get_close_matches(plain, [name.lower() for name in known], n=1, cutoff=0.75):
        edits = [code for code in difflib.SequenceMatcher(None, plain, name).get_opcodes() if code[0] != "equal"]
        slips = sum(max(end - start, other_end - other_start) for _, start, end, other_start, other_end in edits)
        if slips <= (2 if len(name) > 13 or sorted(plain) == sorted(name) else 1):
            return next(each for each in known if each.lower() == name)
    return None
