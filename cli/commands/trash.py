"""Get back or erase the disks that Roost has discarded."""

import time
from argparse import Namespace

from roost.cli.client.conductor import Api
from roost.cli.output import Columns, Row, as_json, print_list, printable, table, warn
from roost.cli.parsing.command import FORMAT, Commands, arg

COMMANDS = Commands()

NODES_NAMED = 10


def _size(entry: Row) -> str:
    size = entry["size_bytes"]
    return f"{size / 2**30:.1f}G" if size >= 2**30 else f"{size / 2**20:.1f}M"


def _minute(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


_ERASED: Columns = {"ID": "id", "INSTANCE": "name", "PROJECT": "project", "NODE": "node", "POOL": "pool", "SIZE": _size}
_COLUMNS: Columns = {
    **_ERASED,
    "DISCARDED": lambda entry: _minute(entry["discarded_at"]),
    "EXPIRES": lambda entry: _minute(entry["expires_at"]),
    "REASON": "reason",
    "PATH": "path",
}


@COMMANDS.add("trash list", arg("--node", help="only this node, and the pools that it can use"), FORMAT)
def list_(args: Namespace) -> None:
    """List discarded disks, oldest first."""
    listing = Api().get("trash", **({"node": args.node} if args.node else {}))
    if args.format == "json":
        print(as_json(listing))
        return
    print(table(listing["entries"], _COLUMNS))
    for each in listing["unasked"]:
        more = len(each["nodes"]) - NODES_NAMED
        names = ", ".join(each["nodes"][:NODES_NAMED]) + f" and {more} more" * (more > 0)
        warn(f"could not ask {names}: {each['reason']}")
    for pool in sorted({entry["pool"] for entry in listing["entries"] if not entry["reserved"]}):
        warn(f"no agent reports the size of {pool}, so its trash is not counted: see `roost pool resize --reserved`")


@COMMANDS.add(
    "trash restore",
    arg("entry", metavar="ENTRY", help="an id from `roost trash list`"),
    arg("--instance", metavar="NAME", help="the instance that gets the disk (default: the one that had it)"),
    FORMAT,
)
def restore(args: Namespace) -> None:
    """Give a discarded disk to a stopped instance. The disk that it has now goes to the trash."""
    done = Api().post("trash", "restore", body={"entry": args.entry, "instance": args.instance})
    if args.format == "json":
        print(as_json(done))
        return
    print(printable(f"{done['name']} has the disk, and stays stopped until `roost instance start`."))
    if done["replaced"]:
        print(f"The disk that it had is in the trash, as {done['replaced']}.")


@COMMANDS.add("trash empty", arg("entries", metavar="ENTRY", nargs="+", help="an id from `roost trash list`"), FORMAT)
def empty(args: Namespace) -> None:
    """Erase discarded disks for good, to free their room early."""
    print_list(args, Api().post("trash", "empty", body={"entries": args.entries}), _ERASED)
