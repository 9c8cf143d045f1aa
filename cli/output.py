"""Prints answers as tables for people, or as JSON for programs."""

import json
import re
import shutil
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Any

Row = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Row], object]]
"""For each heading, the field to show or a function of the row."""

_MIN_WRAP = 30
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def print_list(args: Namespace, rows: Sequence[Row], columns: Columns) -> None:
    print(as_json(rows) if args.format == "json" else table(rows, columns))


def print_one(args: Namespace, row: Row, lines: Columns | None = None) -> None:
    """Print one row. A table has a line for each of `lines`, or else for each field; empty values are skipped."""
    if args.format == "json":
        print(as_json(row))
        return
    texts = {name: as_text(_pick(row, source)) for name, source in (lines or {key: key for key in row}).items()}
    width = max(map(len, texts))
    print("\n".join(wrapped(f"{name:<{width}}  ", text) for name, text in texts.items() if text))


def warn(text: str) -> None:
    print(printable(f"roost: {text}"), file=sys.stderr)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2)


def table(rows: Sequence[Row], columns: Columns) -> str:
    """Columns that are empty in every row are left out."""
    cells = {heading: [as_text(_pick(row, source)) for row in rows] for heading, source in columns.items()}
    shown = [[heading, *texts] for heading, texts in cells.items() if any(texts) or not rows]
    widths = [max(map(_width, column)) for column in shown]
    return "\n".join(wrapped("".join(map(_padded, first, widths)), last) for *first, last in zip(*shown, strict=True))


def wrapped(start: str, text: str) -> str:
    """`start` and `text` on one line. Only on a terminal that is too narrow, `text` wraps beside or below `start`."""
    line = (start + text).rstrip()
    if not sys.stdout.isatty() or not text or len(line) <= (columns := shutil.get_terminal_size().columns):
        return line
    fold = partial(textwrap.fill, text, columns, break_long_words=False, break_on_hyphens=False)
    if columns - len(start) >= _MIN_WRAP:
        return fold(initial_indent=start, subsequent_indent=" " * len(start))
    return f"{start.rstrip()}\n{fold(initial_indent='    ', subsequent_indent='    ')}"


def as_text(value: object) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{printable(key)}={as_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        if all(type(item) is int for item in value):
            return _ranges(value)
        return ", ".join(map(as_text, value))
    return "" if value is None else printable(str(value))


def as_cell(text: str) -> str:
    """For CSV. A space in front keeps a spreadsheet from running the text as a formula."""
    return f" {text}" if text.startswith(("=", "+", "-", "@")) else text


def printable(text: str) -> str:
    """The text with control characters escaped, so that it is safe to print on a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """A guest's text, safe to print. Lines and tabs stay, and the codes for colours and the cursor are left out."""
    lines = re.split(r"\r+\n?|\n\r*", _TERMINAL_CODE.sub("", text).rstrip("\r\n"))
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in lines)


def usage(row: Row) -> str:
    return "  ".join(f"{name} {row['used'].get(name, 0)}/{total}" for name, total in row["capacity"].items())


def local_time(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds).isoformat(" ", "seconds")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def natural(name: str) -> str:
    """A key that sorts cn-2 before cn-10."""
    return re.sub(r"[0-9]+", lambda match: match[0].zfill(12), name)


def in_natural_order(rows: Sequence[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: natural(row["name"]))


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell) + 2)


def _width(text: str) -> int:
    """The width in terminal columns: an ideograph takes two, and a combining accent none."""
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # slow to import, and most tables are ASCII

    return wcswidth(text)


def _ranges(numbers: Sequence[int]) -> str:
    """As Linux writes sets of CPUs: 0-3,8."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _pick(row: Row, source: str | Callable[[Row], object]) -> object:
    return row[source] if isinstance(source, str) else source(row)
