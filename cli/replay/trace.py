"""Trace files: CSV, plain or gzipped, as programs write them and as spreadsheets save them."""

import csv
import gzip
import io
import math
import re
import sys
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from roost.common import wire
from roost.common.claims import PLAIN_TERMS, Terms
from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.files.text import decode_text, read_bytes
from roost.common.names import check_class
from roost.common.requests import MAX_INSTANCES, Properties
from roost.common.shape import parse_shape

MAX_BYTES = 512 * 1024 * 1024
"""The limit both before and after decompression."""
MAX_COLUMNS = 1024
ANY_KEY = "property:"
"""A heading prefix that marks an extra spec whose key would otherwise be read as something else."""
HEADER_WITHIN = 20
"""The header must be within this many lines. Lines above it, such as a title, are skipped."""

_OF_THE_REQUEST = ("project", "priority", "count", "time_limit", "preemptible")
_TRUTHS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y"), True),
    **dict.fromkeys(("", "0", "0.0", "false", "no", "n"), False),
}
_IGNORED = "#"
_IGNORED_HEADING = re.compile(r"#.*|id|name|instance|(note|comment|remark)s?|description", re.IGNORECASE | re.DOTALL)
"""Headings of ignored columns. Any other unknown heading may be a misspelt resource class, so it is an error."""


class TraceShape(NamedTuple):
    resources: dict[str, int]
    extra_specs: Properties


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
    lines = decode_text(_unpacked(path), path).split("\n")
    start, delimiter = _find_header(lines, path)
    rows = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        table = _Table(next(rows), decimal_comma=delimiter != ",")
        arrivals = [table.arrival(row) for row in rows if any(map(str.strip, row))]
    except (InvalidInput, csv.Error) as error:
        raise InvalidInput(f"{path}, line {start + rows.line_num}: {error}") from None
    return sorted(arrivals, key=lambda arrival: arrival.at)


def heading_of(key: str) -> str:
    """The heading under which an extra spec is read back with exactly this key."""
    plain = key[0].isalpha() and _is_extra_spec(key) and not key.startswith(ANY_KEY) and _column(key) == key
    return key if plain else ANY_KEY + key


class _Table:
    def __init__(self, header: Sequence[str], *, decimal_comma: bool) -> None:
        self._columns = [_column(cell.strip()) for cell in header]
        counts = Counter(name for name in self._columns if name not in ("", _IGNORED))
        if counts.total() + self._columns.count(_IGNORED) > MAX_COLUMNS:
            raise InvalidInput(f"a trace may have at most {MAX_COLUMNS} columns")
        if twice := {name for name, count in counts.items() if count > 1}:
            raise InvalidInput(f"the column {min(twice)} stands twice")
        if "lifetime" not in self._columns:
            raise InvalidInput("the header has no column lifetime")
        self._at, self._lifetime = self._columns.index("at"), self._columns.index("lifetime")
        self._width = max(index for index, name in enumerate(self._columns) if name in counts) + 1
        self._non_shape_columns = [
            index for index, name in enumerate(self._columns) if name in ("at", "lifetime", _IGNORED, *_OF_THE_REQUEST)
        ]
        self._of_the_request = {name: self._columns.index(name) for name in _OF_THE_REQUEST if name in counts}
        self._decimal_comma = decimal_comma
        self._shapes: dict[tuple[str, ...], TraceShape] = {}

    def arrival(self, row: list[str]) -> Arrival:
        if len(row) < self._width:
            raise InvalidInput(f"it has {len(row)} cells, and the header has {self._width}")
        at, lifetime = row[self._at].strip(), row[self._lifetime].strip()
        cells = {name: row[index].strip() for name, index in self._of_the_request.items()}
        for index in self._non_shape_columns:
            row[index : index + 1] = [""]
        key = tuple(row)
        if key not in self._shapes:
            self._shapes[key] = self._parse_shape(row)
        arrival = Arrival(
            self._number("at", at), self._number("lifetime", lifetime) if lifetime else None, self._shapes[key]
        )
        return self._with_request(arrival, cells) if cells else arrival

    def _with_request(self, arrival: Arrival, cells: dict[str, str]) -> Arrival:
        count, priority = self._whole("count", cells.get("count") or "1"), cells.get("priority") or "0"
        if not 1 <= count <= MAX_INSTANCES:
            raise InvalidInput(f"count must be from 1 to {MAX_INSTANCES}, not {count}")
        if (preemptible := _TRUTHS.get(cells.get("preemptible", "").lower())) is None:
            raise InvalidInput(f"preemptible must be true or false, not {quoted(cells['preemptible'])}")
        if not (signed := re.fullmatch(r"([-\N{MINUS SIGN}]?)\+?([0-9]{1,15})([.,]0{1,2})?", priority)):
            raise InvalidInput(f"priority must be a whole number, not {quoted(priority)}")
        terms = {
            "priority": -int(signed[2]) if signed[1] else int(signed[2]),
            "preemptible": preemptible,
            "time_limit": self._number("time_limit", cells.get("time_limit") or "0") or None,
        }
        project = wire.parse(cells.get("project", ""), wire.Text, "the project")
        return arrival._replace(project=sys.intern(project), instances=count, terms=wire.parse(terms, Terms, "the row"))

    def _whole(self, column: str, text: str) -> int:
        if not (number := self._number(column, text)).is_integer():
            raise InvalidInput(f"{column} must be a whole number, not {quoted(text)}")
        return int(number)

    def _parse_shape(self, row: Sequence[str]) -> TraceShape:
        shape = TraceShape({}, {})
        for index, text in enumerate(map(str.strip, row)):
            name = self._columns[index] if index < len(self._columns) else ""
            if text and not name:
                raise InvalidInput(f"{quoted(text)} stands in a column with no heading")
            if text and _is_extra_spec(name):
                shape.extra_specs[name.removeprefix(ANY_KEY)] = _spec(name, text)
            elif text:
                shape.resources[name] = self._whole(name, text)
        parse_shape(shape.resources, wire.parse(shape.extra_specs, Properties, "the extra specs"))
        return shape

    def _number(self, column: str, text: str) -> float:
        if text.isdecimal() and len(text) < 16:
            return float(text)
        if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text) or (
            self._decimal_comma and re.fullmatch(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", text)
        ):
            raise InvalidInput(f"{column} is {quoted(text)}, which is ambiguous: save it without thousands separators")
        if re.fullmatch(r"[1-9][0-9]{0,2}(\s[0-9]{3})+([.,][0-9]+)?", text):
            text = "".join(text.split())
        try:
            number = float(text.replace(",", ".") if self._decimal_comma else text)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise InvalidInput(f"{column} must be a number of 0 or more, not {quoted(text)}")
        return number


def _unpacked(path: str | Path) -> bytes:
    data = read_bytes(path, MAX_BYTES)
    if data.startswith(b"PK\x03\x04"):
        raise InvalidInput(f"{path} is a workbook or a zip file: save it as CSV")
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"{path} is a damaged gzip file: {error}") from None
    if len(data) > MAX_BYTES:
        raise TooLarge(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MiB")
    return data


def _find_header(lines: Sequence[str], path: str | Path) -> tuple[int, str]:
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in ",;\t|":
            cells = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if "at" in cells and len(cells) > 1:
                return index, delimiter
    raise InvalidInput(f"{path} has no header with the columns at and lifetime")


def _is_extra_spec(name: str) -> bool:
    return ":" in name or name == "group_policy"


def _spec(key: str, text: str) -> str:
    """Turn 1.0 back into 1: programs that load a column of integers with empty cells save it as floats."""
    counted = key.startswith(("resources", "hw:", "quota:"))
    return match[1] if counted and (match := re.fullmatch(r"([0-9]+)[.,]0{1,2}", text)) else text


def _column(heading: str) -> str:
    if _IGNORED_HEADING.fullmatch(heading):
        return _IGNORED
    if heading.lower() in ("", "at", "lifetime", "group_policy"):
        return heading.lower()
    if (plain := re.sub(r"[\s-]+", "_", heading.lower())) in _OF_THE_REQUEST:
        return plain
    if ":" not in heading:
        try:
            return check_class(re.sub(r"[\s-]+", "_", heading.upper()))
        except InvalidInput as error:
            raise InvalidInput(f"{error.message}; a column whose heading starts with # is passed over") from None
    scope, _, key = heading.partition(":")
    if match := re.fullmatch(r"(resources|trait)(.*)", scope, re.IGNORECASE):
        return f"{match[1].lower()}{match[2]}:{key.upper()}"
    return heading.lower() if scope.lower() in ("hw", "pci_passthrough", "quota") else heading
