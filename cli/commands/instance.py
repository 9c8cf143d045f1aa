"""Create, look at, change and delete instances."""

from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, in_natural_order, print_list, print_one, warn
from roost.cli.parsing.command import FORMAT, WAIT, Commands, arg
from roost.cli.parsing.shape_arguments import PLACING, SHAPE, placing_of, shape_of
from roost.common.errors import NotFound

COMMANDS = Commands()

NAME = arg("name", metavar="NAME", help="a name or an id")
_SILENT = ("down", "fenced")
COLUMNS: Columns = {
    "NAME": "name",
    "STATE": "state",
    "NODE": lambda row: f"{row['node']} ({row['node_state']})" if row.get("node_state") in _SILENT else row["node"],
    "KIND": "kind",
    "RESOURCES": "resources",
    "PINNED CPUS": "pinned_cpus",
    "REASON": "reason",
}
_EVENTS: Columns = {
    "TIME": lambda event: datetime.fromtimestamp(event["at"]).isoformat(" ", "milliseconds"),
    "OPERATION": "operation",
    "EVENT": "what",
    "NODE": "node",
    "REQUEST": "request_id",
    "DETAIL": lambda event: event["reason"] or event["resources"],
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
        rows = api.await_instances([row["id"] for row in rows])
    if args.count == 1 and rows:
        _show(args, rows[0])
    else:
        print_list(args, rows, COLUMNS)
    if len(rows) < len(created):
        raise NotFound("an instance was deleted before it was built")
    return _report_failures(rows) if args.wait else 0


@COMMANDS.add("instance list", FORMAT)
def list_(args: Namespace) -> None:
    """List instances."""
    rows = in_natural_order(Api().get_all("instances"))
    several = len({row["project"] for row in rows}) > 1
    print_list(args, rows, {"PROJECT": "project", **COLUMNS} if several else COLUMNS)


@COMMANDS.add("instance show", NAME, FORMAT)
def show(args: Namespace) -> None:
    """Show one instance."""
    _show(args, Api().get("instances", args.name))


@COMMANDS.add("instance delete", arg("names", nargs="+", metavar="NAME", help="names or ids"), WAIT, FORMAT)
def delete(args: Namespace) -> int:
    """Delete instances, in whatever state they are."""
    api, rows, missing = Api(), [], []
    for name in dict.fromkeys(args.names):
        try:
            rows.append(api.delete("instances", name))
        except NotFound as error:
            missing.append(error.message)
    if args.wait:
        rows = api.await_instances([row["id"] for row in rows], lambda row: row["failed"])
    if rows or args.format == "json":
        print_list(args, rows, COLUMNS)
    if missing:
        raise NotFound("; ".join(missing))
    return _report_failures(rows) if args.wait else 0


@COMMANDS.add("instance stop", NAME, WAIT, FORMAT)
def stop(args: Namespace) -> int:
    """Stop an instance's guest. It keeps its claim."""
    return _operate(args, "stop")


@COMMANDS.add("instance start", NAME, WAIT, FORMAT)
def start(args: Namespace) -> int:
    """Start a stopped guest."""
    return _operate(args, "start")


@COMMANDS.add("instance resize", NAME, *SHAPE, WAIT, FORMAT)
def resize(args: Namespace) -> int:
    """Give an instance another shape, on its own node if it fits there. Then confirm or revert it."""
    return _operate(args, "resize", shape_of(args))


@COMMANDS.add(
    "instance migrate",
    NAME,
    arg("--live", action="store_true", help="without stopping the guest"),
    arg("--node", help="the destination, which must pass every rule (admin)"),
    WAIT,
    FORMAT,
)
def migrate(args: Namespace) -> int:
    """Move an instance to another node."""
    return _operate(args, "migrate", {"live": args.live, "node": args.node})


@COMMANDS.add("instance confirm", NAME, WAIT, FORMAT)
def confirm(args: Namespace) -> int:
    """Keep a resize, and free what the former shape held."""
    return _operate(args, "confirm")


@COMMANDS.add("instance revert", NAME, WAIT, FORMAT)
def revert(args: Namespace) -> int:
    """Undo a resize."""
    return _operate(args, "revert")


@COMMANDS.add(
    "instance adopt",
    arg("claim", metavar="CLAIM", help="as `roost audit` lists it"),
    arg("--name", help="by default, the name that it had"),
    FORMAT,
)
def adopt(args: Namespace) -> None:
    """Make an instance from a guest that the database does not know, as after a restore."""
    _show(args, Api().post("adoptions", body={"claim": args.claim, "name": args.name}))


@COMMANDS.add("instance events", NAME, FORMAT)
def events(args: Namespace) -> None:
    """Tell what has happened to an instance, even one that was deleted."""
    print_list(args, Api().get("instances", args.name, "events"), _EVENTS)


def _operate(args: Namespace, what: str, body: object = None) -> int:
    api = Api()
    rows = [api.post("instances", args.name, what, body=body)]
    if args.wait and not (rows := api.await_instances([rows[0]["id"]])):
        raise NotFound(f"the instance was deleted before its {what} had ended")
    _show(args, rows[0])
    return _report_failures(rows) if args.wait else 0


def _report_failures(rows: Sequence[Row]) -> int:
    """Say why instances failed, once for each reason. Returns the exit status."""
    reasons = {row["reason"]: row for row in reversed(rows) if row["failed"] or row["state"] == "error"}
    for reason, row in reasons.items():
        verdict = " failed" if row["operation"] == "create" else ""
        warn(f"{row['name']}{verdict}: {reason}")
    return 1 if reasons else 0


def _show(args: Namespace, row: Row) -> None:
    print_one(args, row, {key: key for key in row if key not in ("explanation", "node_id", "failed")})
