"""Create, look at, change and delete instances."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from roost.cli.api import Api
from roost.cli.command import FORMAT, WAIT, Commands, arg
from roost.cli.output import Columns, Row, in_natural_order, print_list, print_one, printable
from roost.cli.shape import PLACING, placing_of
from roost.common.errors import NotFound

COMMANDS = Commands()

NAME = arg("name", metavar="NAME", help="a name or an id")
COLUMNS: Columns = {
    "NAME": "name",
    "STATE": "state",
    "NODE": "node",
    "KIND": "kind",
    "RESOURCES": "resources",
    "PINNED CPUS": "pinned_cpus",
    "REASON": "reason",
}


@COMMANDS.add(
    "instance create",
    arg("name", metavar="NAME"),
    *PLACING,
    arg("--count", type=int, default=1, metavar="N", help="NAME-1 to NAME-N, all placed or none"),
    WAIT,
    FORMAT,
)
def create(args: Namespace) -> int:
    """Start one or more instances."""
    body = {"name": args.name, "count": args.count, **placing_of(args)}
    api = Api()
    rows = created = api.post("instances", body=body)
    if args.wait:
        rows = api.await_instances(
            [row["id"] for row in rows], lambda row: row["state"] not in ("scheduling", "building")
        )
    if args.count == 1 and rows:
        _show(args, rows[0])
    else:
        print_list(args, rows, COLUMNS)
    if len(rows) < len(created):
        raise NotFound("an instance was deleted before it was built")
    return complain(rows) if args.wait else 0


@COMMANDS.add("instance list", FORMAT)
def list_(args: Namespace) -> None:
    """List instances."""
    print_list(args, in_natural_order(Api().get_all("instances")), COLUMNS)


@COMMANDS.add("instance show", NAME, FORMAT)
def show(args: Namespace) -> None:
    """Show one instance."""
    _show(args, Api().get("instances", args.name))


@COMMANDS.add("instance delete", arg("names", nargs="+", metavar="NAME", help="names or ids"), WAIT, FORMAT)
def delete(args: Namespace) -> None:
    """Delete instances, in whatever state they are."""
    api, rows, missing = Api(), [], []
    for name in dict.fromkeys(args.names):
        try:
            rows.append(api.delete("instances", name))
        except NotFound as error:
            missing.append(error.message)
    if args.wait:
        rows = api.await_instances([row["id"] for row in rows], lambda row: False)
    if rows or args.format == "json":
        print_list(args, rows, COLUMNS)
    if missing:
        raise NotFound("; ".join(missing))


def complain(rows: Sequence[Row]) -> int:
    """Say why instances failed, once for each reason. Returns the exit status."""
    reasons = {row["reason"]: row["name"] for row in reversed(rows) if row["state"] == "error"}
    for reason, name in reasons.items():
        print(printable(f"roost: {name} failed: {reason}"), file=sys.stderr)
    return 1 if reasons else 0


def _show(args: Namespace, row: Row) -> None:
    print_one(args, row, {key: key for key in row if key not in ("explanation", "node_id")})
