"""Trace files: when each request arrives, what it asks for, and how long it stays."""

import re
import sys
from pathlib import Path
from typing import NamedTuple

from roost.cli.replay.shape_table import Form, ShapeRow, TraceShape, read_table
from roost.common import wire
from roost.common.claims import PLAIN_TERMS, Terms
from roost.common.errors import InvalidInput, quoted
from roost.common.requests import MAX_INSTANCES

_FORM = Form(("at", "lifetime"), ("project", "priority", "count", "time_limit", "preemptible"))


class Arrival(NamedTuple):
    at: float
    lifetime: float | None
    demand: TraceShape
    """Rows with the same shape share one object."""
    project: str = ""
    instances: int = 1
    terms: Terms = PLAIN_TERMS


def read_trace(path: str | Path) -> list[Arrival]:
    """Arrivals in order of time. Raises `InvalidInput` that names the file, the line and the fault."""
    return sorted(read_table(path, _FORM, _arrival), key=lambda arrival: arrival.at)


def _arrival(row: ShapeRow) -> Arrival:
    arrival = Arrival(row.number("at"), row.number("lifetime") if row.cells["lifetime"] else None, row.shape)
    return _with_request(arrival, row) if len(row.cells) > len(_FORM.required) else arrival


def _with_request(arrival: Arrival, row: ShapeRow) -> Arrival:
    count, priority = row.whole("count", "1"), row.cells.get("priority") or "0"
    if not 1 <= count <= MAX_INSTANCES:
        raise InvalidInput(f"count must be from 1 to {MAX_INSTANCES}, not {count}")
    if not (signed := re.fullmatch(r"([-\N{MINUS SIGN}]?)\+?([0-9]{1,15})([.,]0{1,2})?", priority)):
        raise InvalidInput(f"priority must be a whole number, not {quoted(priority)}")
    terms = {
        "priority": -int(signed[2]) if signed[1] else int(signed[2]),
        "preemptible": row.truth("preemptible"),
        "time_limit": row.number("time_limit", "0") or None,
    }
    project = wire.parse(row.cells.get("project", ""), wire.Text, "the project")
    return arrival._replace(project=sys.intern(project), instances=count, terms=wire.parse(terms, Terms, "the row"))
