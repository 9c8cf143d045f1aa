"""Look at nodes, and take them in and out of service."""

import signal
import sys
from argparse import BooleanOptionalAction, Namespace

from roost.cli.client.conductor import Api
from roost.cli.client.departures import depart, members
from roost.cli.output import (
    Columns,
    Row,
    counted,
    in_natural_order,
    print_list,
    print_one,
    printable,
    table,
    usage,
    warn,
)
from roost.cli.parsing.command import FORMAT, NODE, TRAILING_COMMAND, Commands, arg
from roost.common.errors import InvalidInput
from roost.common.sharing.durations import parse_duration

COMMANDS = Commands()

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
    "failed builds": lambda row: f"{n}, so it is the last choice for now" if (n := row.get("failed_builds")) else None,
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
    "INSTANCE": lambda view: view.get("instance_name") or view["claim"]["instance"],
    "PROJECT": lambda view: view["claim"].get("project"),
    "USER": lambda view: view["claim"].get("user"),
    "STATE": "state",
    "GUEST": "power",
    "RESOURCES": lambda view: list(view["claim"]["allocations"].values()),
}
_DEPARTURES: Columns = {
    "NAME": "name",
    "OPERATION": "operation",
    "FROM": lambda row: row.get("node"),
    "DESTINATION": "destination",
    "DISK": lambda row: None if row["reason"] else "starts afresh" if row["fresh_disk"] else "kept",
    "REASON": "reason",
}
_FENCING_COST: Columns = {
    "node": "node",
    "fenced": lambda cost: "yes" if cost["fenced"] else "no",
    # A fenced node's agent is not called, so "no" would be a guess.
    "agent answers": lambda cost: "not asked" if cost["fenced"] else "yes" if cost["agent_answers"] else "no",
    "instances": "instances",
    "disks that would start afresh": "fresh_disks",
}
YES = arg("--yes", action="store_true", help="do not ask, even at a terminal")
MAX_NAMED = 20
_RELOCATE_ARGUMENTS = (
    arg("nodes", nargs="*", metavar="NODE", help="names or ids"),
    arg("--aggregate", help="all the nodes of this aggregate"),
    arg("--dry-run", action="store_true", help="show where each instance would go, and change nothing"),
    arg("--wait", action=BooleanOptionalAction, default=True, help="follow the moves to their end"),
    FORMAT,
)


@COMMANDS.add("node list", FORMAT)
def list_(args: Namespace) -> None:
    """List nodes, with what is used of each."""
    print_list(args, in_natural_order(Api().get_all("nodes")), COLUMNS)


@COMMANDS.add("node show", NODE, FORMAT)
def show(args: Namespace) -> None:
    """Show one node, with its cells, devices and claims."""
    node = Api().get("nodes", args.node)
    _show(args, node)
    parts: list[tuple[list[Row], Columns]] = [
        (node["facts"].get("cells", []), _CELLS),
        (node["devices"], {"DEVICE": "name", "USED/CAPACITY": usage, "TRAITS": "traits"}),
        (node["claims"], _CLAIMS),
    ]
    for rows, columns in parts:
        if rows and args.format == "table":
            print(f"\n{table(rows, columns)}")


@COMMANDS.add("node disable", NODE, arg("--reason", default="", help="shown with the node, and in refusals"), FORMAT)
def disable(args: Namespace) -> None:
    """Give a node no new work. Its guests stay."""
    _show(args, Api().post("nodes", args.node, "disable", body={"reason": args.reason}))


@COMMANDS.add("node enable", NODE, FORMAT)
def enable(args: Namespace) -> None:
    """Let a node take new work again. For a fenced node whose agent never stopped, this lifts the fence."""
    _show(args, Api().post("nodes", args.node, "enable"))


@COMMANDS.add("node drain", *_RELOCATE_ARGUMENTS, arg("--cold", action="store_true", help="stop guests to move them"))
def drain(args: Namespace) -> int:
    """Disable nodes, and migrate their instances by one plan: live, where the driver can."""
    _check_nodes(args)
    return _relocate(args, "drain", {"cold": args.cold})


@COMMANDS.add("node fence", NODE, arg("--dry-run", action="store_true", help="only say what is at stake"), YES, FORMAT)
def fence(args: Namespace) -> int:
    """State that a node is off, so that it may be evacuated. Make sure of that first."""
    api = Api()
    cost = api.get("nodes", args.node, "fence")
    if args.dry_run:
        print_one(args, cost, _FENCING_COST)
        return 0
    if cost["fresh_disks"]:
        warn(_fresh_disks(cost["fresh_disks"], f"evacuating {cost['node']} will"))
    if cost["agent_answers"]:
        running = counted(len(cost["instances"]), "instance")
        warn(f"the agent of {cost['node']} still answers: if the node is on, an evacuation runs its {running} twice")
        if not _agrees(args, f"Is {cost['node']} really off?"):
            return 1
    _show(args, api.post("nodes", args.node, "fence"))
    return 0


@COMMANDS.add("node evacuate", *_RELOCATE_ARGUMENTS, YES)
def evacuate(args: Namespace) -> int:
    """Rebuild the instances of fenced nodes elsewhere. Disks on pools are kept; local ones start afresh."""
    _check_nodes(args)
    api, fresh = Api(), []
    for node in members(api, args.nodes, args.aggregate):
        if not (cost := api.get("nodes", node, "fence"))["fenced"]:
            return _relocate(args, "evacuate", {})  # which is refused, and says why
        fresh += cost["fresh_disks"]
    if fresh:
        warn(_fresh_disks(fresh, "this would" if args.dry_run else "this will"))
        if not args.dry_run and not _agrees(args, "Go on?"):
            return 1
    return _relocate(args, "evacuate", {})


@COMMANDS.add(
    "node roll",
    arg("--aggregate", required=True, help="whose nodes to take through maintenance"),
    arg("--max-unavailable", type=int, default=1, metavar="N", help="how many may be out at once (default: 1)"),
    arg(
        "--timeout",
        default="10m",
        metavar="TIME",
        help="how long after its command a node may take to come back (default: 10m)",
    ),
    arg("--command-timeout", metavar="TIME", help="end a command that takes longer (default: no limit)"),
    arg("--reboots", action="store_true", help="a node is back only once its agent has started again"),
    arg("--cold", action="store_true", help="stop guests to move them"),
    arg("--from-start", action="store_true", help="forget which nodes an unfinished roll has done"),
    FORMAT,
    TRAILING_COMMAND,
)
def roll(args: Namespace) -> int:
    """Take an aggregate through maintenance in waves: drain, run a command for each node, wait, enable.

    In the command, {node} stands for the node's name. If the roll stops, run it again to go on.
    """
    from roost.cli.roll.roller import Roller, RollOrder

    timeout_s = parse_duration(args.timeout, "--timeout")
    limit_s = args.command_timeout and parse_duration(args.command_timeout, "--command-timeout")
    order = RollOrder(args.aggregate, args.command, args.max_unavailable, timeout_s, args.reboots, args.cold, limit_s)
    roller = Roller(Api(), order)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the commands would run on unwatched
    try:
        stopped = roller.run(from_start=args.from_start)
    finally:
        signal.signal(signal.SIGTERM, before)
    outcomes = roller.outcomes()
    print_list(args, outcomes, {"NODE": "name", "STATE": "state"})
    if stopped:
        is_any_out = any(row["state"] == "unfinished" for row in outcomes)
        advice = "Unfinished nodes stay disabled; run" if is_any_out else "Run"
        warn(f"the roll has stopped: {stopped}. {advice} it again to go on")
    return 1 if stopped else 0


@COMMANDS.add("node remove", NODE, arg("--force", action="store_true", help="give up its instances"), FORMAT)
def remove(args: Namespace) -> None:
    """Forget a node that is empty or fenced, with all its claims."""
    node = Api().request("DELETE", ("nodes", args.node), query={"force": args.force})
    print_one(args, node, {"removed": "name", "id": "id"})


def _check_nodes(args: Namespace) -> None:
    if bool(args.nodes) == bool(args.aggregate):
        raise InvalidInput("give either nodes or --aggregate")


def _relocate(args: Namespace, what: str, body: Row) -> int:
    body = {**body, "dry_run": args.dry_run} | ({"aggregate": args.aggregate} if args.aggregate else {})
    rows = depart(Api(), what, args.nodes, body, wait=args.wait and not args.dry_run)
    hidden = {
        "DISK": what != "evacuate" and not any(row.get("fresh_disk") for row in rows),
        "FROM": len(args.nodes) == 1,
    }
    print_list(args, in_natural_order(rows), {k: v for k, v in _DEPARTURES.items() if not hidden.get(k)})
    if failed := [row for row in rows if row["reason"]]:
        why = f"{failed[0]['name']}: {failed[0]['reason']}"
        warn(f"{len(failed)} of {counted(len(rows), 'instance')} cannot leave; {why}")
    return 1 if failed else 0


def _fresh_disks(names: list[str], subject: str) -> str:
    listed = ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else "")
    later = "the old disks go to the node's trash when it returns"
    return f"{subject} start {counted(len(names), 'local disk')} afresh from the image ({listed}); {later}"


def _agrees(args: Namespace, question: str) -> bool:
    """Only a person at a terminal is asked, so a script goes on after the warning."""
    if args.yes or not (sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print(printable(f"{question} [y/N] "), end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    warn("nothing was changed")
    return False


def _show(args: Namespace, node: Row) -> None:
    print_one(args, node, _LINES)
