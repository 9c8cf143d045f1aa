"""The story of an instance."""

from argparse import Namespace
from datetime import datetime

from roost.cli.api import Api
from roost.cli.command import FORMAT, Commands
from roost.cli.commands.instance import NAME
from roost.cli.output import Columns, print_list

COMMANDS = Commands()

COLUMNS: Columns = {
    "TIME": lambda event: datetime.fromtimestamp(event["at"]).isoformat(" ", "milliseconds"),
    "EVENT": "what",
    "NODE": "node",
    "REQUEST": "request_id",
    "DETAIL": lambda event: event["reason"] or event["resources"],
}


@COMMANDS.add("instance events", NAME, FORMAT)
def events(args: Namespace) -> None:
    """Tell what has happened to an instance, even one that was deleted."""
    print_list(args, Api().get("instances", args.name, "events"), COLUMNS)
