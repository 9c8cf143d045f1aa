"""Prints answers as tables for people, or as JSON for programs."""

import json
import re
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Row = Mapping[str, Any]
Columns = Mapping[str, str | Callable[[Row], object]]
"""For each heading, the field to show or a function of the row."""

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def print_list(args: Namespace, rows: Sequence[Row], columns: Columns) -> None:
    print(json.dumps(rows, indent=2) if args.format == "json" else table(rows, columns))


def print_one(args: Namespace, row: Row, lines: Columns | None = None) -> None:
    """A table has one line for each of `lines`, or else for each field, unless it is empty."""
    if args.format == "json":
        print(json.dumps(row, indent=2))
        return
    texts = {name: as_text(_pick(row, source)) for name, source in (lines or {key: key for key in row}).items()}
    width = max(map(len, texts))
    print("\n".join(f"{name:<{width}}  {text}" for name, text in texts.items() if text))


def table(rows: Sequence[Row], columns: Columns) -> str:
    """Columns that are empty in every row are left out."""
    cells = {heading: [as_text(_pick(row, source)) for row in rows] for heading, source in columns.items()}
    shown = [[heading, *texts] for heading, texts in cells.items() if any(texts) or not rows]
    widths = [max(map(len, column)) for column in shown]
    lines = zip(*shown, strict=True)
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_text(value: object) -> str:
    if isinstance(value, Mapping):
        return " ".join(f"{printable(key)}={as_text(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    return "" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def usage(row: Row) -> str:
    return "  ".join(f"{name} {row['used'].get(name, 0)}/{total}" for name, total in row["capacity"].items())


def in_natural_order(rows: Sequence[Row]) -> list[Row]:
    """By name, with cn-2 before cn-10."""
    return sorted(rows, key=lambda row: re.sub(r"[0-9]+", lambda match: match[0].zfill(12), row["name"]))


def _pick(row: Row, source: str | Callable[[Row], object]) -> object:
    return row[source] if isinstance(source, str) else source(row)
