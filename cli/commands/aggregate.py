"""Gather nodes and pools into aggregates, with a zone and metadata."""

from argparse import Namespace
from collections.abc import Iterable

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, in_natural_order, natural, print_list, print_one, warn
from roost.cli.parsing.command import FORMAT, Commands, arg
from roost.cli.parsing.shape_arguments import pairs
from roost.common.errors import InvalidInput

COMMANDS = Commands()

AGGREGATE = arg("aggregate", metavar="AGGREGATE", help="a name or an id")
MEMBERS = arg("members", nargs="+", metavar="MEMBER", help="nodes and pools, by name or id")
ZONE = arg("--zone", help="the availability zone of its nodes")
PROPERTY = arg("--property", action="append", default=[], metavar="KEY=VALUE", help="metadata, as in Nova")
COLUMNS: Columns = {
    "NAME": "name",
    "ZONE": "zone",
    "NODES": lambda row: len(row["nodes"]),
    "POOLS": "pools",
    "METADATA": "metadata",
}


@COMMANDS.add("aggregate create", arg("name", metavar="NAME"), ZONE, PROPERTY, FORMAT)
def create(args: Namespace) -> None:
    """Create an aggregate with no members."""
    _show(args, Api().post("aggregates", body=_settings(args)))


@COMMANDS.add("aggregate list", FORMAT)
def list_(args: Namespace) -> None:
    """List aggregates."""
    rows = in_natural_order(Api().get_all("aggregates"))
    print_list(args, rows, COLUMNS)
    _warn_of_ignored_keys(rows)


@COMMANDS.add("aggregate show", AGGREGATE, FORMAT)
def show(args: Namespace) -> None:
    """Show one aggregate, with its members."""
    _show(args, Api().get("aggregates", args.aggregate))


@COMMANDS.add("aggregate set", AGGREGATE, arg("--name", help="a new name"), ZONE, PROPERTY, FORMAT)
def set_(args: Namespace) -> None:
    """Set an aggregate's name, zone or metadata."""
    if args.name is None and args.zone is None and not args.property:
        raise InvalidInput("give something to set: --zone Z, --property KEY=VALUE or --name NAME")
    _show(args, Api().request("PATCH", ("aggregates", args.aggregate), _settings(args)))


@COMMANDS.add(
    "aggregate unset",
    AGGREGATE,
    arg("--zone", action="store_true", help="take its zone away"),
    arg("--property", action="append", default=[], metavar="KEY", help="take this key away"),
    FORMAT,
)
def unset(args: Namespace) -> None:
    """Take away an aggregate's zone, or some of its metadata."""
    keys = [*args.property, *(["availability_zone"] if args.zone else [])]
    if not keys:
        raise InvalidInput("give something to unset: --zone or --property KEY")
    _show(args, Api().request("PATCH", ("aggregates", args.aggregate), {"metadata": dict.fromkeys(keys)}))


@COMMANDS.add("aggregate add", AGGREGATE, MEMBERS, FORMAT)
def add(args: Namespace) -> None:
    """Add nodes and pools to an aggregate: all or none."""
    _show(args, Api().post("aggregates", args.aggregate, "add", body={"members": args.members}))


@COMMANDS.add("aggregate remove", AGGREGATE, MEMBERS, FORMAT)
def remove(args: Namespace) -> None:
    """Remove nodes and pools from an aggregate: all or none."""
    _show(args, Api().post("aggregates", args.aggregate, "remove", body={"members": args.members}))


@COMMANDS.add("aggregate delete", AGGREGATE)
def delete(args: Namespace) -> None:
    """Delete an aggregate that has no members."""
    Api().delete("aggregates", args.aggregate)


def _settings(args: Namespace) -> Row:
    return {"name": args.name, "zone": args.zone, "metadata": dict(pairs("--property", args.property))}


def _show(args: Namespace, row: Row) -> None:
    nodes = sorted(row["nodes"], key=natural)
    print_one(args, {**row, "nodes": nodes}, {key: key for key in ("name", "id", "zone", "metadata", "nodes", "pools")})
    _warn_of_ignored_keys([row])


def _warn_of_ignored_keys(rows: Iterable[Row]) -> None:
    for warning in dict.fromkeys(warning for row in rows for warning in row.get("ignored", ())):
        warn(warning)
