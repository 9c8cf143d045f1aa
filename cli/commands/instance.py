"""Create, look at, change and delete instances."""

import shlex
import textwrap
from argparse import Namespace
from collections.abc import Sequence
from datetime import datetime

from roost.cli.client.conductor import Api
from roost.cli.output import (
    Columns,
    Row,
    as_json,
    in_natural_order,
    local_time,
    print_list,
    print_one,
    printable_lines,
    warn,
)
from roost.cli.parsing.command import FORMAT, TRAILING_COMMAND, WAIT, Commands, arg
from roost.cli.parsing.guest_arguments import GUEST, guest_of
from roost.cli.parsing.shape_arguments import PLACING, SHAPE, placing_of, shape_of, warn_of_ignored_specs
from roost.common.errors import Conflict, NotFound
from roost.common.sharing.durations import duration_text

COMMANDS = Commands()

NAME = arg("name", metavar="NAME", help="a name or an id")
NAMES = arg("names", nargs="+", metavar="NAME", help="names or ids")
_SILENT = ("down", "fenced")
_STATES = (
    *("scheduling", "waiting", "building", "active", "stopping", "stopped", "starting", "moving", "verify"),
    *("finished", "preempted", "deleting", "error"),
)
_NOT_SHOWN = ("explanation", "node_id", "failed", "out_of_memory", "flavor_overridden")
COLUMNS: Columns = {
    "NAME": "name",
    "STATE": "state",
    "NODE": lambda row: f"{row['node']} ({row['node_state']})" if row.get("node_state") in _SILENT else row["node"],
    "KIND": "kind",
    "ADDRESSES": lambda row: row.get("addresses"),
    "PORTS": lambda row: [f"{p['host']}:{p['guest']}/{p.get('protocol', 'tcp')}" for p in row.get("ports", ())],
    "EXIT CODE": lambda row: row.get("exit_code"),
    "RESOURCES": "resources",
    "PINNED CPUS": "pinned_cpus",
    "REASON": lambda row: _place(row) or row["reason"],
}
_LINES: Columns = {
    "created_at": lambda row: local_time(row["created_at"]),
    "ends_at": lambda row: local_time(row["ends_at"]),
    "flavor": lambda row: f"{row['flavor']} (overridden)" if row.get("flavor_overridden") else row["flavor"],
    "queue": lambda row: _place(row),
    "priority": lambda row: row["priority"] or None,
    "time_limit": lambda row: row["time_limit"] and duration_text(row["time_limit"]),
    "job": lambda row: "yes" if row["job"] else None,
    "preemptible": lambda row: "yes" if row["preemptible"] else None,
    "immovable": lambda row: "yes" if row["immovable"] else None,
    "ports": COLUMNS["PORTS"],
    "recreate": lambda row: "yes" if row["recreate"] else None,
}
_EVENTS: Columns = {
    "TIME": lambda event: datetime.fromtimestamp(event["at"]).isoformat(" ", "milliseconds"),
    "OPERATION": "operation",
    "USER": lambda event: event.get("user"),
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
    arg("--queue", action="store_true", help="wait for room or quota, in place of a refusal"),
    arg("--job", action="store_true", help="end it, and free its room and disk, when its guest stops by itself"),
    arg("--immovable", action="store_true", help="plans and drains leave it where it is"),
    *GUEST,
    WAIT,
    FORMAT,
    TRAILING_COMMAND,
)
def create(args: Namespace) -> int:
    """Start one or more instances. The words after `--` replace the command of a container's image."""
    body = {"name": args.name, "count": args.count, **placing_of(args), **guest_of(args)}
    body |= {name: True for name in ("queue", "job", "immovable") if getattr(args, name)}
    api = Api()
    rows = created = api.post("instances", body=body)
    warn_of_ignored_specs(created[0]["extra_specs"])
    if args.wait:
        rows = api.await_instances([row["id"] for row in rows])
    if args.count == 1 and rows:
        _show(args, rows[0])
    else:
        print_list(args, rows, COLUMNS)
    if len(rows) < len(created):
        raise NotFound("an instance was deleted before it was built")
    return _report_failures(rows) if args.wait else 0


@COMMANDS.add(
    "instance list",
    arg("--project", help="only those of this project"),
    arg("--node", help="only those whose guest is on this node"),
    arg("--state", choices=_STATES, metavar="STATE", help="only those in this state, such as active, waiting or error"),
    FORMAT,
)
def list_(args: Namespace) -> None:
    """List instances."""
    filters = {name: value for name in ("project", "node", "state") if (value := getattr(args, name)) is not None}
    rows = in_natural_order(Api().get_all("instances", **filters))
    several = len({row["project"] for row in rows}) > 1
    print_list(args, rows, {"PROJECT": "project", **COLUMNS} if several else COLUMNS)


@COMMANDS.add("instance show", NAME, FORMAT)
def show(args: Namespace) -> None:
    """Show one instance."""
    _show(args, Api().get("instances", args.name))


@COMMANDS.add("instance delete", NAMES, WAIT, FORMAT)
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


@COMMANDS.add("instance reboot", NAMES, WAIT, FORMAT)
def reboot(args: Namespace) -> int:
    """Stop running guests, and start them again."""
    api, rows, status = Api(), [], 0
    for name in dict.fromkeys(args.names):
        try:
            rows.append(api.post("instances", name, "reboot"))
        except (NotFound, Conflict) as error:
            warn(error.message)
            status = 1
    begun = len(rows)
    if args.wait:
        rows = api.await_instances([row["id"] for row in rows])
    if rows or args.format == "json":
        print_list(args, rows, COLUMNS)
    if len(rows) < begun:
        raise NotFound("an instance was deleted before its reboot had ended")
    return max(status, _report_failures(rows) if args.wait else 0)


@COMMANDS.add("instance resize", NAME, *SHAPE, WAIT, FORMAT)
def resize(args: Namespace) -> int:
    """Give an instance another shape, on its own node if it fits there. Then confirm or revert it."""
    status = _operate(args, "resize", shape := shape_of(args))
    warn_of_ignored_specs(shape["extra_specs"])
    return status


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


@COMMANDS.add("instance mark", NAME, arg("mark", choices=["immovable", "movable"], help="the mark to give"), FORMAT)
def mark(args: Namespace) -> None:
    """Say whether plans and drains must leave an instance where it is."""
    _show(args, Api().post("instances", args.name, "mark", body={"immovable": args.mark == "immovable"}))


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


@COMMANDS.add("instance log", NAME, FORMAT)
def log(args: Namespace) -> None:
    """Print the end of a VM's console, or of a container's output."""
    answer = Api().get("instances", args.name, "log")
    if args.format == "json":
        print(as_json(answer))
    elif answer["log"]:
        print(printable_lines(answer["log"]))


@COMMANDS.add("instance config", NAME, FORMAT)
def config(args: Namespace) -> None:
    """Show the user data, SSH keys, command and environment of an instance of your own project."""
    given = Api().get("instances", args.name, "config")
    if args.format == "json":
        print(as_json({"user_data": "", "ssh_keys": [], "command": [], "environment": {}} | given))
        return
    sections = {
        "SSH keys": "\n".join(given.get("ssh_keys", ())),
        "command": shlex.join(given.get("command", ())),
        "environment": "\n".join(f"{name}={value}" for name, value in given.get("environment", {}).items()),
        "user data": given.get("user_data", ""),
    }
    for title, text in sections.items():
        if text:
            print(f"{title}:\n{textwrap.indent(printable_lines(text), '  ')}")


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
    print_one(args, row, {key: _LINES.get(key, key) for key in row if key not in _NOT_SHOWN})


def _place(row: Row) -> str | None:
    if not (place := row.get("queue")):
        return None
    expected = f"; expected to start at {local_time(place['expected_start'])}" if place["expected_start"] else ""
    return f"position {place['position']}, waits for {place['waits_for']}: {place['detail']}{expected}"
