"""Writes a cloud's history of requests as a trace file."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

from roost.cli.output import as_cell
from roost.cli.replay.shape_table import MAX_COLUMNS, heading_of
from roost.common.context import DEFAULT_PROJECT
from roost.common.errors import TooLarge
from roost.common.shape import as_text

Row = Mapping[str, Any]


@dataclass(slots=True)
class _Interval:
    """The time for which an instance had one shape, in milliseconds of the wall clock."""

    cells: dict[str, str]
    project: str
    start_ms: int
    end_ms: int | None = None
    has_waited: bool = False
    waited_ms: int = 0


def write_trace(events: Iterable[Row], instances: Sequence[Row], out: TextIO) -> None:
    """`instances` must be listed before `events` are read. Some instances may be older than every event."""
    _write(_intervals(events, instances), out)


def write_trace_of_servers(servers: Iterable[Row], out: TextIO) -> None:
    """Nova's servers, each in its last flavor. One that has no host and was never deleted has asked for no time."""
    intervals = []
    for each in filter(lambda server: server["resources"], servers):
        start_ms, cells = round(each["created_at"] * 1000), shape_cells(each["resources"], each["extra_specs"])
        end_ms = round(each["deleted_at"] * 1000) if each["deleted_at"] else None if each["node"] else start_ms
        intervals.append(_Interval(cells, each["project"], start_ms, end_ms))
    _write(sorted(intervals, key=lambda interval: interval.start_ms), out)


def _write(intervals: Sequence[_Interval], out: TextIO) -> None:
    headings = sorted(
        {heading for interval in intervals for heading in interval.cells}, key=lambda name: (":" in name, name)
    )
    has_projects = any(interval.project != DEFAULT_PROJECT for interval in intervals)
    headings = ["project"] * has_projects + headings
    if len(headings) + 2 > MAX_COLUMNS:
        raise TooLarge(f"the requests have {len(headings)} different keys, and a trace at most {MAX_COLUMNS} columns")
    writer = csv.DictWriter(out, ["at", "lifetime", *headings], lineterminator="\n")
    writer.writeheader()
    for interval in intervals:
        lifetime = "" if interval.end_ms is None else _seconds(interval.end_ms - interval.start_ms - interval.waited_ms)
        cells = interval.cells | ({"project": as_cell(interval.project)} if has_projects else {})
        writer.writerow({"at": _seconds(interval.start_ms - intervals[0].start_ms), "lifetime": lifetime, **cells})


def _intervals(events: Iterable[Row], instances: Sequence[Row]) -> list[_Interval]:
    intervals: list[_Interval] = []
    present: dict[str, _Interval] = {}
    without_events = {instance["id"]: instance for instance in instances if instance["node"]}
    evicted: dict[str, _Interval] = {}
    first_ms = now_ms = 0
    for event in events:
        # Conductors' clocks may differ, so the order of events is trusted over their timestamps.
        now_ms = max(now_ms, round(event["at"] * 1000))
        first_ms = first_ms or now_ms
        has_shape = event["resources"] or event["extra_specs"]
        interval = present.get(key := event["instance"])
        if event["what"] in ("waiting", "scheduling") and interval:
            interval.has_waited = True
        elif event["what"] == "building" and interval and interval.has_waited:
            interval.waited_ms = now_ms - interval.start_ms
        if event["what"] == "preempted" and interval:
            evicted[key] = interval
        elif event["what"] == "scheduling" and (last := evicted.pop(key, None)):
            intervals.append(present.setdefault(key, _Interval(last.cells, last.project, now_ms, has_waited=True)))
        if (has_shape or event["what"] in ("deleted", "finished", "preempted")) and (
            interval := present.pop(event["instance"], None)
        ):
            interval.end_ms = now_ms
        if has_shape:
            intervals.append(_Interval(shape_cells(event["resources"], event["extra_specs"]), event["project"], now_ms))
            present[event["instance"]] = intervals[-1]
            without_events.pop(event["instance"], None)
    # An instance with no event gets its claim's amounts, which already include what its extra specs added.
    older = [
        _Interval(shape_cells(each["resources"], {}), each["project"], first_ms) for each in without_events.values()
    ]
    return older + intervals


def shape_cells(resources: Mapping[str, int], extra_specs: Mapping[str, object]) -> dict[str, str]:
    cells = {name: str(amount) for name, amount in resources.items()}
    for key, value in extra_specs.items():
        cells[heading_of(key)] = as_cell(as_text(value))
    return cells


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}".rstrip("0").rstrip(".")
