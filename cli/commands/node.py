"""Look at nodes, and take them in and out of service."""

from argparse import Namespace

from roost.cli.api import Api
from roost.cli.command import FORMAT, Commands, arg
from roost.cli.output import Columns, Row, in_natural_order, print_list, print_one, table, usage

COMMANDS = Commands()

NODE = arg("node", metavar="NODE", help="a name or an id")
COLUMNS: Columns = {
    "NAME": "name",
    "STATE": "state",
    "ZONE": "zone",
    "DRIVER": "driver",
    "INSTANCES": "instances",
    "USED/CAPACITY": usage,
    "REASON": "reason",
}
_LINES: Columns = {
    **{key: key for key in ("name", "id", "state", "reason", "agent", "driver", "zone", "aggregates")},
    "used/capacity": usage,
    "traits": "traits",
    "pools": lambda row: row.get("pools"),
}
_CELLS: Columns = {
    "CELL": "id",
    "MEMORY_MB": "memory_mb",
    "SHARED CPUS": lambda cell: cell.get("shared_cpus"),
    "DEDICATED CPUS": lambda cell: cell.get("dedicated_cpus"),
    "HUGE PAGES (KiB=COUNT)": lambda cell: cell.get("huge_pages"),
}
_CLAIMS: Columns = {
    "CLAIM": lambda view: view["claim"]["id"],
    "INSTANCE": lambda view: view["claim"]["instance"],
    "STATE": "state",
    "GUEST": "power",
    "RESOURCES": lambda view: list(view["claim"]["allocations"].values()),
}


@COMMANDS.add("node list", FORMAT)
def list_(args: Namespace) -> None:
    """List nodes, with what is used of each."""
    print_list(args, in_natural_order(Api().get_all("nodes")), COLUMNS)


@COMMANDS.add("node show", NODE, FORMAT)
def show(args: Namespace) -> None:
    """Show one node, with its cells, devices and claims."""
    node = Api().get("nodes", args.node)
    print_node(args, node)
    parts: list[tuple[list[Row], Columns]] = [
        (node["facts"].get("cells", []), _CELLS),
        (node["devices"], {"DEVICE": "name", "USED/CAPACITY": usage, "TRAITS": "traits"}),
        (node["claims"], _CLAIMS),
    ]
    for rows, columns in parts:
        if rows and args.format == "table":
            print(f"\n{table(rows, columns)}")


@COMMANDS.add("node disable", NODE, arg("--reason", default=""), FORMAT)
def disable(args: Namespace) -> None:
    """Give a node no new work. Its guests stay."""
    print_node(args, Api().post("nodes", args.node, "disable", body={"reason": args.reason}))


@COMMANDS.add("node enable", NODE, FORMAT)
def enable(args: Namespace) -> None:
    """Let a node take new work again."""
    print_node(args, Api().post("nodes", args.node, "enable"))


def print_node(args: Namespace, node: Row) -> None:
    print_one(args, node, _LINES)
