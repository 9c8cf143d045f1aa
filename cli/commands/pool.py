"""Manage pools: storage or other resources that several nodes share."""

import math
from argparse import Namespace
from collections.abc import Callable

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, in_natural_order, print_list, print_one, usage
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.cli.parsing.shape_arguments import pairs, resources_of
from roost.common.errors import InvalidInput, quoted

COMMANDS = Commands()

POOL = arg("pool", metavar="POOL", help="a name or an id")
SIZE = (
    arg("--disk", metavar="GIB", help="GiB, or with a unit: 100T"),
    arg("--resource", action="append", default=[], metavar="CLASS=N", help="an amount of any resource class"),
    arg("--reserved", action="append", default=[], metavar="CLASS=N", help="an amount that is never given out"),
    arg("--ratio", action="append", default=[], metavar="CLASS=R", help="how far to overcommit (at first 1.0)"),
)
COLUMNS: Columns = {"NAME": "name", "USED/CAPACITY": usage, "NODES": "nodes", "AGGREGATES": "aggregates"}
_LINES: Columns = {
    "name": "name",
    "id": "id",
    "used/capacity": usage,
    "traits": "traits",
    "aggregates": "aggregates",
    "nodes": "node_names",
}


@COMMANDS.add(
    "pool create",
    arg("name", metavar="NAME"),
    *SIZE,
    arg("--aggregate", action="append", default=[], help="its nodes can use the pool"),
    arg("--trait", action="append", default=[], help="a standard trait, or a CUSTOM_ one"),
    FORMAT,
)
def create(args: Namespace) -> None:
    """Create a pool."""
    body = {"name": args.name, "aggregates": args.aggregate, "traits": args.trait, **_size(args)}
    print_one(args, Api().post("pools", body=body), _LINES)


@COMMANDS.add("pool list", FORMAT)
def list_(args: Namespace) -> None:
    """List pools, with what is used of each."""
    print_list(args, in_natural_order(Api().get_all("pools")), COLUMNS)


@COMMANDS.add("pool show", POOL, FORMAT)
def show(args: Namespace) -> None:
    """Show one pool, with the nodes that can use it."""
    print_one(args, Api().get("pools", args.pool), _LINES)


@COMMANDS.add("pool resize", POOL, *SIZE, FORMAT)
def resize(args: Namespace) -> None:
    """Change a pool's amounts, but not to less than is in use."""
    print_one(args, Api().request("PATCH", ("pools", args.pool), _size(args)), _LINES)


@COMMANDS.add("pool delete", POOL)
def delete(args: Namespace) -> None:
    """Delete a pool that nothing uses and no agent reports."""
    Api().delete("pools", args.pool)


def _size(args: Namespace) -> Row:
    return {
        "resources": resources_of(args),
        "reserved": _numbers("--reserved", args.reserved, int),
        "ratios": _numbers("--ratio", args.ratio, float),
    }


def _numbers(flag: str, texts: list[str], parse: Callable[[str], float]) -> dict[str, float]:
    numbers = {}
    for name, text in pairs(flag, texts):
        try:
            numbers[name.upper()] = number = parse(text)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            kind = "a whole number" if parse is int else "a number"
            raise InvalidInput(f"{flag} {name} must be {kind} of 0 or more, not {quoted(text)}")
    return numbers
