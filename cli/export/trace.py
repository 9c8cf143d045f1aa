"""Writes a cloud's history of requests as a trace file."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from roost.cli.replay.trace import MAX_COLUMNS, heading_of
from roost.common.errors import TooLarge
from roost.common.shape import as_text

Row = Mapping[str, Any]


@dataclass(slots=True)
class _Stay:
    """The time for which an instance had one shape, in milliseconds of the wall clock."""

    cells: dict[str, str]
    start_ms: int
    end_ms: int | None = None


def write_trace(events: Iterable[Row], instances: Sequence[Row], out: TextIO) -> None:
    """`instances` are those that existed before `events` were read, some of which may be older than any event."""
    stays = _stays(events, instances)
    headings = sorted({heading for stay in stays for heading in stay.cells}, key=lambda name: (":" in name, name))
    if len(headings) + 2 > MAX_COLUMNS:
        raise TooLarge(f"the requests have {len(headings)} different keys, and a trace at most {MAX_COLUMNS} columns")
    writer = csv.DictWriter(out, ["at", "lifetime", *headings], lineterminator="\n")
    writer.writeheader()
    for stay in stays:
        lifetime = "" if stay.end_ms is None else _seconds(stay.end_ms - stay.start_ms)
        writer.writerow({"at": _seconds(stay.start_ms - stays[0].start_ms), "lifetime": lifetime, **stay.cells})


def _stays(events: Iterable[Row], instances: Sequence[Row]) -> list[_Stay]:
    stays: list[_Stay] = []
    present: dict[str, _Stay] = {}
    untold = {instance["id"]: instance for instance in instances if instance["node"]}
    first_ms = now_ms = 0
    for event in events:
        # Conductors' clocks may differ, and the order of events is the surer guide.
        now_ms = max(now_ms, round(event["at"] * 1000))
        first_ms = first_ms or now_ms
        asks = event["resources"] or event["extra_specs"]
        if (asks or event["what"] == "deleted") and (stay := present.pop(event["instance"], None)):
            stay.end_ms = now_ms
        if asks:
            stays.append(_Stay(_cells(event["resources"], event["extra_specs"]), now_ms))
            present[event["instance"]] = stays[-1]
            untold.pop(event["instance"], None)
    # Their amounts are those of their claims, which already include what their extra specs added.
    return [_Stay(_cells(instance["resources"], {}), first_ms) for instance in untold.values()] + stays


def _cells(resources: Mapping[str, int], extra_specs: Mapping[str, object]) -> dict[str, str]:
    cells = {name: str(amount) for name, amount in resources.items()}
    for key, value in extra_specs.items():
        text = as_text(value)
        # A space keeps a spreadsheet from running the text as a formula. Reading takes it off again.
        cells[heading_of(key)] = f" {text}" if text.startswith(("=", "+", "-", "@")) else text
    return cells


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}".rstrip("0").rstrip(".")
