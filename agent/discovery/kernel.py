"""Reads the sysfs and procfs files in which Linux describes the machine."""

import re
from pathlib import Path

from oslo_config import cfg

from roost.common.options import Options

MAX_CPU = 8191
"""The highest number that Linux gives a CPU."""

OPTIONS: Options = {
    "agent": [
        cfg.StrOpt(
            "system_root",
            default="/",
            help="The folder that holds the machine's sys and proc, for an agent that runs in a container.",
        )
    ]
}

_RULE = re.compile(r"(\^?)\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")


def system_root(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.agent.system_root)


def read(path: Path) -> str:
    """Empty if the kernel has no such file, or no value for it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """The kernel writes -1 for a number that it does not know."""
    text = read(path)
    return int(text) if text.isdecimal() else None


def parse_cpus(text: str) -> frozenset[int]:
    """Parse a CPU set such as `4-12,^8,15`. `^` excludes CPUs, in any position. Raises `ValueError`."""
    taken: set[int] = set()
    left_out: set[int] = set()
    for rule in filter(None, map(str.strip, text.split(","))):
        if not (match := _RULE.fullmatch(rule)):
            raise ValueError(f"{rule[:40]!r} is not a CPU or a range of CPUs, as in 4-12,^8,15")
        first, last = int(match[2]), int(match[3] or match[2])
        if first > last:
            raise ValueError(f"the range {rule} runs backwards")
        if last > MAX_CPU:
            raise ValueError(f"{last} is past {MAX_CPU}, the highest number of a CPU")
        (left_out if match[1] else taken).update(range(first, last + 1))
    return frozenset(taken - left_out)
