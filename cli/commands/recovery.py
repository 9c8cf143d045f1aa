"""Follow the recovery of nodes that have died."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, local_time, print_list, print_one
from roost.cli.parsing.command import FORMAT, NODE, Commands

COMMANDS = Commands()

_COLUMNS: Columns = {
    "NODE": "node",
    "STATE": "state",
    "BEGAN": lambda row: local_time(row["began_at"]),
    "CHANGED": lambda row: local_time(row["changed_at"]),
    "REASON": "reason",
}


@COMMANDS.add("recovery list", FORMAT)
def list_(args: Namespace) -> None:
    """List the last recovery of each node, with what holds it back."""
    print_list(args, Api().get("recoveries"), _COLUMNS)


@COMMANDS.add("recovery check", NODE, FORMAT)
def check(args: Namespace) -> None:
    """Ask a node's fence device whether the node is on. It changes nothing."""
    power = Api().get("nodes", args.node, "power")
    print_one(
        args, power, {"node": "node", "fence agent": "fence_agent", "power": lambda row: "on" if row["on"] else "off"}
    )


@COMMANDS.add("recovery start", NODE, FORMAT)
def start(args: Namespace) -> None:
    """Power off, fence and evacuate a node that is down, although the brake or the rate limit holds."""
    print_one(
        args, Api().post("nodes", args.node, "recover"), {name.lower(): source for name, source in _COLUMNS.items()}
    )
