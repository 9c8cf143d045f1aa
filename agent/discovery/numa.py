"""The machine's memory and NUMA cells."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from oslo_config import cfg

from roost.agent.discovery.cpus import Cpus
from roost.agent.discovery.kernel import parse_cpus, read, read_number, system_root
from roost.common.errors import InvalidInput, quoted
from roost.common.options import Options
from roost.common.resources import Cell

OPTIONS: Options = {
    "DEFAULT": [
        cfg.MultiStrOpt(
            "reserved_huge_pages",
            default=[],
            help="Pages of one cell that are kept for the host, as in node:0,size:2048,count:64. A size is in KiB, "
            "or has a unit, as in 1GB. Repeat the option for each cell and size.",
        )
    ]
}

_OPTION = "[DEFAULT] reserved_huge_pages"
_SMALL_PAGES_KB = (4, 16, 64)
_UNITS_KB = {"": 1, "K": 1, "M": 2**10, "G": 2**20}
_FIELDS = {
    "node": re.compile(r"([0-9]{1,4})()"),
    "size": re.compile(r"([1-9][0-9]{0,8})\s*(?:([KMG])(?:i?B)?)?"),
    "count": re.compile(r"([0-9]{1,9})()"),
}


def reserved_pages(conf: cfg.ConfigOpts) -> dict[int, dict[int, int]]:
    """Reserved page counts, by NUMA cell and then by page size in KiB."""
    reserved: dict[int, dict[int, int]] = {}
    for line in filter(str.strip, conf.reserved_huge_pages):
        parts = [part.partition(":") for part in line.split(",") if part.strip()]
        written = {key.strip().lower(): value.strip() for key, _, value in parts}
        matches = [match for key, form in _FIELDS.items() if (match := form.fullmatch(written.get(key, "")))]
        if not len(matches) == len(parts) == len(_FIELDS):
            raise InvalidInput(f"{_OPTION} must be like node:0,size:2MB,count:64, not {quoted(line)}")
        cell, size_kb, count = (int(match[1]) * _UNITS_KB[match[2] or ""] for match in matches)
        reserved.setdefault(cell, {})[size_kb] = count
    return reserved


def memory_mb(conf: cfg.ConfigOpts) -> int:
    return _total_kb(system_root(conf) / "proc/meminfo") // 1024


def find_cells(conf: cfg.ConfigOpts, cpus: Cpus) -> tuple[Cell, ...]:
    """A kernel without NUMA has one cell. A cell may lack CPUs or memory; one that lacks both is left out."""
    root, reserved = system_root(conf), reserved_pages(conf)
    folders = {int(folder.name[4:]): folder for folder in (root / "sys/devices/system/node").glob("node[0-9]*")}
    found = {
        key: (parse_cpus(read(folder / "cpulist")), _total_kb(folder / "meminfo"), _pages(folder))
        for key, folder in sorted(folders.items())
    } or {0: (frozenset(cpus.online), _total_kb(root / "proc/meminfo"), _pages(root / "sys/kernel/mm"))}
    if unknown := reserved.keys() - found.keys():
        raise InvalidInput(f"{_OPTION} names node {min(unknown)}, which this machine does not have")
    return tuple(
        _cell(key, cpus, own & cpus.online.keys(), *_minus_reserved(total_kb, pages, reserved.get(key, {})))
        for key, (own, total_kb, pages) in found.items()
        if total_kb or own & cpus.online.keys()
    )


def _cell(key: int, cpus: Cpus, own: Iterable[int], total_kb: int, pages: dict[int, int]) -> Cell:
    usable = (cpus.shared | cpus.dedicated).intersection(own)
    return Cell(
        key,
        total_kb // 1024,
        shared_cpus=tuple(sorted(usable & cpus.shared)),
        dedicated_cpus=tuple(sorted(usable & cpus.dedicated)),
        cores=tuple(sorted({tuple(sorted(cpus.online[cpu].siblings & usable)) for cpu in usable})),
        huge_pages=pages,
        socket=min((cpus.online[cpu].socket for cpu in own), default=0),
    )


def _minus_reserved(total_kb: int, pages: Mapping[int, int], reserved: Mapping[int, int]) -> tuple[int, dict[int, int]]:
    """A cell's memory and huge pages less the host's reserve. Page counts change, so the reserve may exceed them."""
    left = dict(pages)
    for size_kb, count in reserved.items():
        if size_kb in left:
            count = min(count, left[size_kb])
            left[size_kb] -= count
        elif size_kb not in _SMALL_PAGES_KB:
            raise InvalidInput(f"{_OPTION} names pages of {size_kb} KiB, which this machine does not have")
        total_kb -= size_kb * count
    return max(0, total_kb), {size_kb: count for size_kb, count in left.items() if count}


def _total_kb(meminfo: Path) -> int:
    match = re.search(r"MemTotal:\s*([0-9]+)", read(meminfo))
    return int(match[1]) if match else 0


def _pages(folder: Path) -> dict[int, int]:
    """Huge page counts by size in KiB. Surplus pages are left out: they exist only while a host process uses them."""
    return dict(
        sorted(
            (
                int(each.name.removeprefix("hugepages-").removesuffix("kB")),
                max(0, (read_number(each / "nr_hugepages") or 0) - (read_number(each / "surplus_hugepages") or 0)),
            )
            for each in folder.glob("hugepages/hugepages-*kB")
        )
    )
