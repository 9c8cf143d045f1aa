"""Reads the sysfs and procfs files in which Linux describes the machine.

A file that cannot be read or parsed raises `InvalidInput` with its path. One that the kernel may lack reads as empty.
"""

import errno
import os
import re
from pathlib import Path

from oslo_config import cfg

from roost.common.errors import InvalidInput, quoted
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

_NO_VALUE = (errno.ENOENT, errno.ENOTDIR, errno.ENODEV, errno.EINVAL, errno.EBUSY, errno.EOPNOTSUPP, errno.ENODATA)
"""How the kernel says that a device is gone, or has no such value now, as with the speed of a link that is down."""
_UNKNOWN_NUMBER = re.compile(r"|-[0-9]+|<unknown>")
_RULE = re.compile(r"(\^?)\s*([0-9]{1,9})(?:\s*-\s*([0-9]{1,9}))?")


def system_root(conf: cfg.ConfigOpts) -> Path:
    return Path(conf.agent.system_root)


def read(path: Path, *, required: bool = False) -> str:
    """Unless it is `required`, empty if the kernel has no such file, or no value for it."""
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        if error.errno in _NO_VALUE and not required:
            return ""
        raise _unreadable(path, error) from None
    return text.partition("\0")[0].strip()  # some kernels end a list of CPUs with a NUL


def read_number(path: Path) -> int | None:
    """None if the kernel does not know the number, for which it mostly writes -1."""
    if _UNKNOWN_NUMBER.fullmatch(text := read(path)):
        return None
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise malformed(path, f"{quoted(text)} is not a number")
    return int(text)


def read_hex(path: Path) -> int | None:
    if not (text := read(path)):
        return None
    if not re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", text):
        raise malformed(path, f"{quoted(text)} is not a hexadecimal number")
    return int(text, 16)


def read_list(path: Path, *, required: bool = False) -> frozenset[int]:
    """A list of CPUs or of NUMA cells, such as `0-3,8`."""
    text = read(path, required=required)
    try:
        return parse_cpus(text)
    except ValueError:
        raise malformed(path, f"{quoted(text)} is not a list like 0-3,8 of numbers up to {MAX_CPU}") from None


def entries(folder: Path) -> list[Path]:
    """Sorted by name, and empty if there is no such folder."""
    try:
        return sorted(folder.iterdir())
    except OSError as error:
        if error.errno in _NO_VALUE:
            return []
        raise _unreadable(folder, error) from None


def link_name(path: Path) -> str | None:
    """The name of what a symbolic link points to, or None if there is no such link."""
    try:
        return Path(os.readlink(path)).name
    except OSError as error:
        if error.errno in _NO_VALUE:
            return None
        raise _unreadable(path, error) from None


def malformed(path: Path, cause: str) -> InvalidInput:
    return InvalidInput(f"cannot parse {path}: {cause}")


def _unreadable(path: Path, error: OSError) -> InvalidInput:
    return InvalidInput(f"cannot read {path}: {error.strerror}")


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


def boot_id(conf: cfg.ConfigOpts) -> str:
    return read(system_root(conf) / "proc/sys/kernel/random/boot_id")
