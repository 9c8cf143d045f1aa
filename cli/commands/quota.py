"""Limit what each project may have."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, as_json, print_list, printable, table, warn
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.cli.parsing.shape_arguments import limit_of, pairs
from roost.common.errors import InvalidInput, quoted

COMMANDS = Commands()

_EVERY_PROJECT = "*"
_PRIORITY = "priority"
_NAMES = {"instances": "instances", _PRIORITY: _PRIORITY, "vcpus": "VCPU", "ram": "MEMORY_MB", "disk": "DISK_GB"}
_PROJECT = arg("project", metavar="PROJECT", help="a project, or '*' for the default that every project has")
_PREEMPTIBLE = arg("--preemptible", action="store_true", help="the separate quota of its preemptible instances")
_COLUMNS: Columns = {
    "PROJECT": "project",
    "USED/LIMIT": lambda row: _against(row["used"], row["limits"]),
    "PREEMPTIBLE": lambda row: _against(row["preemptible_used"], row["preemptible_limits"]),
    "MAX PRIORITY": "max_priority",
}


@COMMANDS.add(
    "quota set",
    _PROJECT,
    arg(
        "limits",
        nargs="+",
        metavar="NAME=N",
        help="a resource class, `instances`, or `priority` for the highest that it may use; N may be `unlimited`",
    ),
    _PREEMPTIBLE,
    FORMAT,
)
def set_(args: Namespace) -> None:
    """Set some of a project's limits. Lowering one stops nothing that runs."""
    limits: dict[str, int | None] = {}
    for name, text in ((_name(name), text) for name, text in pairs("quota set", args.limits)):
        if limits.setdefault(name, number := _number(name, text)) != number:
            raise InvalidInput(f"{name} is given twice, as {limits[name]} and as {number}")
    priority = limits.pop(_PRIORITY, None)
    _change(args, limits, {} if priority is None else {"max_priority": priority})


@COMMANDS.add(
    "quota unset", _PROJECT, arg("names", nargs="*", metavar="NAME", help="default: all"), _PREEMPTIBLE, FORMAT
)
def unset(args: Namespace) -> None:
    """Remove some of a project's own limits, so that those of the default quota apply."""
    names = {_name(name) for name in args.names}
    if names:
        _change(args, dict.fromkeys(names - {_PRIORITY}), {"unset_max_priority": _PRIORITY in names})
    else:
        _change(args, None, {"unset_max_priority": not args.preemptible})


@COMMANDS.add("quota show", arg("project", nargs="?", metavar="PROJECT", help="default: the token's"), FORMAT)
def show(args: Namespace) -> None:
    """Show a project's limits and what it uses."""
    _show(args, Api().get("quota") if args.project is None else Api().get("quotas", args.project))


@COMMANDS.add("quota list", FORMAT)
def list_(args: Namespace) -> None:
    """List the projects that have a quota or use anything."""
    print_list(args, Api().get("quotas"), _COLUMNS)


def _change(args: Namespace, limits: Mapping[str, int | None] | None, more: Mapping[str, Any]) -> None:
    body = {"preemptible_limits" if args.preemptible else "limits": limits, **more}
    quota = Api().request("PATCH", ["quotas", args.project], body)
    _show(args, quota)
    if args.project == "default":
        warn(f"this is the quota of the project named default; the one that every project has is '{_EVERY_PROJECT}'")


def _show(args: Namespace, quota: Row) -> None:
    if args.format == "json":
        print(as_json(quota))
        return
    rows = [
        {"name": prefix + name, "used": quota[used].get(name, 0), "limit": quota[limits].get(name, "unlimited")}
        for prefix, used, limits in (("", "used", "limits"), ("preemptible ", "preemptible_used", "preemptible_limits"))
        for name in sorted(quota[used].keys() | quota[limits].keys())
    ]
    if quota["max_priority"] is not None:
        rows.append({"name": _PRIORITY, "used": None, "limit": quota["max_priority"]})
    if rows:
        print(table(rows, {printable(f"QUOTA OF {quota['project']}"): "name", "USED": "used", "LIMIT": "limit"}))
    else:
        print(f"The project {printable(quota['project'])} has no limit, and uses nothing.")


def _against(used: Mapping[str, int], limits: Mapping[str, int]) -> str:
    return "  ".join(f"{name} {n}" + (f"/{limits[name]}" if name in limits else "") for name, n in sorted(used.items()))


def _name(text: str) -> str:
    return _NAMES.get(text.lower(), text.upper())


def _number(name: str, text: str) -> int:
    if name != _PRIORITY:
        return -1 if text.lower() in ("unlimited", "-1") else limit_of(name, text)
    from roost.common.claims import MAX_PRIORITY

    try:
        return MAX_PRIORITY if text.lower() == "unlimited" else int(text)
    except ValueError:
        raise InvalidInput(f"priority must be a whole number, not {quoted(text)}") from None
