"""Say what projects have used."""

import contextlib
import csv
import sys
import time
from argparse import Namespace
from datetime import datetime

from roost.cli.client.conductor import Api
from roost.cli.output import as_cell, as_json, table
from roost.cli.parsing.command import Commands, arg
from roost.common.errors import InvalidInput, quoted
from roost.common.sharing.durations import parse_duration

COMMANDS = Commands()


@COMMANDS.add(
    "usage",
    arg("--project", help="only this one"),
    arg("--since", metavar="TIME", help="as in 2027-01-31, 2027-01-31T08:00Z, or 7d for that long ago"),
    arg("--until", metavar="TIME", help="likewise; a date alone is the start of that day (default: now)"),
    arg("-f", "--format", choices=["table", "json", "csv"], default="table", help="how to print (default: table)"),
)
def usage(args: Namespace) -> None:
    """Show the hours of each resource class that projects have held, such as 8 VCPU hours for 4 VCPU over 2 hours."""
    query: dict[str, object] = {} if args.project is None else {"project": args.project}
    query |= {
        name: _time(f"--{name}", text) for name in ("since", "until") if (text := getattr(args, name)) is not None
    }
    projects = Api().get("usage", **query)
    if args.format == "json":
        print(as_json(projects))
        return
    rows = [
        {
            "project": each["project"],
            **each["hours"],
            **{f"preemptible {k}": v for k, v in each["preemptible_hours"].items()},
        }
        for each in projects
    ]
    names = sorted({name for row in rows for name in row} - {"project"})
    if args.format == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["project", *names])
        writer.writerows([as_cell(row["project"]), *(f"{row.get(name, 0):.6f}" for name in names)] for row in rows)
    else:
        shown = [row | {name: f"{row.get(name, 0):.2f}" for name in names} for row in rows]
        print(table(shown, {"PROJECT": "project", **{f"{name.upper()} HOURS": name for name in names}}))


def _time(flag: str, text: str) -> float:
    """Seconds since 1970. A time with no zone is local."""
    text = text.strip()
    with contextlib.suppress(ValueError, OverflowError):
        if "-" in text or len(text) == len("20270131"):
            return max(0, datetime.fromisoformat(text).timestamp())
    with contextlib.suppress(InvalidInput):
        number = parse_duration(text, flag)
        return max(0, time.time() - number) if text[-1].isalpha() else number
    raise InvalidInput(
        f"{flag} must be a time such as 2027-01-31 or 2027-01-31T08:00Z, or 7d for that long ago, not {quoted(text)}"
    )
