"""CSV files with a shape in each row: plain or gzipped, as programs write them and as spreadsheets save them."""

import csv
import gzip
import io
import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from roost.cli.output import warn
from roost.common import wire
from roost.common.errors import InvalidInput, TooLarge, did_you_mean, quoted
from roost.common.files.text import decode_text, read_bytes
from roost.common.names import check_class
from roost.common.requests import Properties
from roost.common.shape import parse_shape
from roost.common.shape.hardware import ignored_specs

T = TypeVar("T")

MAX_BYTES = 512 * 1024 * 1024
"""The limit both before and after decompression."""
MAX_COLUMNS = 1024
ANY_KEY = "property:"
"""A heading prefix that marks an extra spec whose key would otherwise be read as something else."""
HEADER_WITHIN = 20
"""The header must be within this many lines. Lines above it, such as a title, are skipped."""

_TRUTHS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y"), True),
    **dict.fromkeys(("", "0", "0.0", "false", "no", "n"), False),
}
_IGNORED = "#"
_IGNORED_HEADING = re.compile(r"#.*|id|name|instance|(note|comment|remark)s?|description", re.IGNORECASE | re.DOTALL)
"""Headings of ignored columns. Any other unknown heading may be a misspelt resource class, so it is an error."""
_TOTAL = re.compile(r"((grand )?totals?|sum)\s*:?", re.IGNORECASE)


class TraceShape(NamedTuple):
    resources: dict[str, int]
    extra_specs: Properties


class Form(NamedTuple):
    """A kind of file, by its columns other than those of the shape."""

    required: tuple[str, ...]
    optional: tuple[str, ...]


class ShapeRow(NamedTuple):
    line: int
    cells: dict[str, str]
    """Those of the form's columns that the file has."""
    shape: TraceShape
    """Rows with the same shape share one object."""
    decimal_comma: bool

    def number(self, column: str, default: str = "") -> float:
        return _number(column, self.cells.get(column) or default, self.decimal_comma)

    def whole(self, column: str, default: str) -> int:
        return _whole(column, self.cells.get(column) or default, self.decimal_comma)

    def truth(self, column: str) -> bool:
        if (truth := _TRUTHS.get(self.cells.get(column, "").lower())) is None:
            raise InvalidInput(f"{column} must be true or false, not {quoted(self.cells[column])}")
        return truth


def read_table(path: str | Path, form: Form, parse: Callable[[ShapeRow], T]) -> list[T]:
    """Raises `InvalidInput` that names the file, the line and the fault."""
    lines = decode_text(_unpacked(path), path).split("\n")
    start, delimiter = _find_header(lines, path, form)
    last_line = next(
        n for n in range(len(lines), 0, -1) if lines[n - 1].replace(delimiter, "").replace('"', "").strip()
    )
    rows = csv.reader((line + "\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        table = _Table(next(rows), form, decimal_comma=delimiter != ",")
        parsed = []
        for row in rows:
            line = start + rows.line_num
            if line == last_line and table.is_total(row):
                warn(f"{path}, line {line}: it is left out, as a row of totals")
            elif any(map(str.strip, row)):
                parsed.append(parse(table.row(row, line)))
    except (InvalidInput, csv.Error) as error:
        raise InvalidInput(f"{path}, line {start + rows.line_num}: {error}") from None
    for warning in ignored_specs(table.extra_spec_keys):
        warn(f"{path}: {warning}")
    return parsed


def heading_of(key: str) -> str:
    """The heading under which an extra spec is read back with exactly this key."""
    plain = key[0].isalpha() and _is_extra_spec(key) and not key.startswith(ANY_KEY) and _column(key, ()) == key
    return key if plain else ANY_KEY + key


class _Table:
    def __init__(self, header: Sequence[str], form: Form, *, decimal_comma: bool) -> None:
        own = (*form.required, *form.optional)
        self._columns = [_column(cell.strip(), own) for cell in header]
        counts = Counter(name for name in self._columns if name not in ("", _IGNORED))
        if counts.total() + self._columns.count(_IGNORED) > MAX_COLUMNS:
            raise InvalidInput(f"a file may have at most {MAX_COLUMNS} columns")
        if twice := {name for name, count in counts.items() if count > 1}:
            raise InvalidInput(f"the column {min(twice)} stands twice")
        if missing := [name for name in form.required if name not in counts]:
            raise InvalidInput(f"the header has no column {missing[0]}")
        self._width = max(index for index, name in enumerate(self._columns) if name in counts) + 1
        self._non_shape_columns = [index for index, name in enumerate(self._columns) if name in (_IGNORED, *own)]
        self._own = {name: self._columns.index(name) for name in own if name in counts}
        self._key_column = self._own[form.required[0]]
        self._decimal_comma = decimal_comma
        self._shapes: dict[tuple[str, ...], TraceShape] = {}

    @property
    def extra_spec_keys(self) -> list[str]:
        return [name.removeprefix(ANY_KEY) for name in self._columns if _is_extra_spec(name)]

    def is_total(self, row: Sequence[str]) -> bool:
        """Whether it is labelled as a spreadsheet's sum. A project or an instance may really have such a name."""
        has_key = self._key_column < len(row) and row[self._key_column].strip()
        labels = (
            text.strip()
            for index, (name, text) in enumerate(zip(self._columns, row, strict=False))
            if not has_key or index == self._key_column or name in ("", _IGNORED)
        )
        return any(map(_TOTAL.fullmatch, labels))

    def row(self, row: list[str], line: int) -> ShapeRow:
        if len(row) < self._width:
            raise InvalidInput(f"it has {len(row)} cells, and the header has {self._width}")
        cells = {name: row[index].strip() for name, index in self._own.items()}
        for index in self._non_shape_columns:
            row[index : index + 1] = [""]
        key = tuple(row)
        if key not in self._shapes:
            self._shapes[key] = self._parse_shape(row)
        return ShapeRow(line, cells, self._shapes[key], self._decimal_comma)

    def _parse_shape(self, row: Sequence[str]) -> TraceShape:
        shape = TraceShape({}, {})
        for index, text in enumerate(map(str.strip, row)):
            name = self._columns[index] if index < len(self._columns) else ""
            if text and not name:
                raise InvalidInput(f"{quoted(text)} stands in a column with no heading")
            if text and _is_extra_spec(name):
                shape.extra_specs[name.removeprefix(ANY_KEY)] = _spec(name, text)
            elif text:
                shape.resources[name] = _whole(name, text, self._decimal_comma)
        parse_shape(shape.resources, wire.parse(shape.extra_specs, Properties, "the extra specs"))
        return shape


def _whole(column: str, text: str, decimal_comma: bool) -> int:
    if not (number := _number(column, text, decimal_comma)).is_integer():
        raise InvalidInput(f"{column} must be a whole number, not {quoted(text)}")
    return int(number)


def _number(column: str, text: str, decimal_comma: bool) -> float:
    if text.isdecimal() and len(text) < 16:
        return float(text)
    if re.fullmatch(r"[1-9][0-9]{0,2}(,[0-9]{3})+", text) or (
        decimal_comma and re.fullmatch(r"[1-9][0-9]{0,2}(\.[0-9]{3})+", text)
    ):
        raise InvalidInput(f"{column} is {quoted(text)}, which is ambiguous: save it without thousands separators")
    if re.fullmatch(r"[1-9][0-9]{0,2}(\s[0-9]{3})+([.,][0-9]+)?", text):
        text = "".join(text.split())
    try:
        number = float(text.replace(",", ".") if decimal_comma else text)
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


def _find_header(lines: Sequence[str], path: str | Path, form: Form) -> tuple[int, str]:
    for index, line in enumerate(lines[:HEADER_WITHIN]):
        for delimiter in ",;\t|":
            cells = [cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)]
            if form.required[0] in cells and len(cells) > 1:
                return index, delimiter
    raise InvalidInput(f"{path} has no header with {' and '.join(form.required)} and the columns of a shape")


def _is_extra_spec(name: str) -> bool:
    return ":" in name or name == "group_policy"


def _spec(key: str, text: str) -> str:
    """Turn 1.0 back into 1: programs that load a column of integers with empty cells save it as floats."""
    counted = key.startswith(("resources", "hw:", "quota:"))
    return match[1] if counted and (match := re.fullmatch(r"([0-9]+)[.,]0{1,2}", text)) else text


def _column(heading: str, own: Sequence[str]) -> str:
    if (plain := re.sub(r"[\s-]+", "_", heading.lower())) in own:
        return plain
    if _IGNORED_HEADING.fullmatch(heading):
        return _IGNORED
    if heading.lower() in ("", "group_policy"):
        return heading.lower()
    if ":" not in heading:
        try:
            return check_class(re.sub(r"[\s-]+", "_", heading.upper()))
        except InvalidInput as error:
            if hint := did_you_mean(heading, own):
                raise InvalidInput(f"unknown column {quoted(heading)}{hint}") from None
            raise InvalidInput(f"{error.message}; a column whose heading starts with # is passed over") from None
    scope, _, key = heading.partition(":")
    if match := re.fullmatch(r"(resources|trait)(.*)", scope, re.IGNORECASE):
        return f"{match[1].lower()}{match[2]}:{key.upper()}"
    return heading.lower() if scope.lower() in ("hw", "pci_passthrough", "quota") else heading
