"""Look at the requests that wait."""

from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, local_time, print_list
from roost.cli.parsing.command import FORMAT, Commands
from roost.common.sharing.durations import duration_text

COMMANDS = Commands()

_COLUMNS: Columns = {
    "POSITION": "position",
    "NAME": lambda row: (
        (row["name"] or row["instance"]) + (f" and {row['count'] - 1} more" if row["count"] > 1 else "")
    ),
    "PROJECT": "project",
    "PRIORITY": lambda row: row["priority"] or None,
    "RESOURCES": "resources",
    "TIME LIMIT": lambda row: row["time_limit"] and duration_text(row["time_limit"]),
    "SINCE": lambda row: local_time(row["since"]),
    "EXPECTED START": lambda row: local_time(row["expected_start"]),
    "WAITS FOR": lambda row: f"{row['waits_for']}: {row['detail']}",
}


@COMMANDS.add("queue list", FORMAT)
def list_(args: Namespace) -> None:
    """List waiting requests in order. To take one out of the queue, delete its instances."""
    print_list(args, list(Api().each("queue", ordered_by="position")), _COLUMNS)
