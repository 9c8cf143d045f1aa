"""Look at nodes, and take them in and out of service."""

import sys
from argparse import BooleanOptionalAction, Namespace

from roost.cli.client.conductor import Api
from roost.cli.client.waiting import is_settled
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
from roost.cli.parsing.command import FORMAT, Commands, arg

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
    "DESTINATION": "destination",
    "DISK": lambda row: None if row["reason"] else "starts afresh" if row["fresh_disk"] else "kept",
    "REASON": "reason",
}
YES = arg("--yes", action="store_true", help="do not ask, even at a terminal")
MAX_NAMED = 20
_RELOCATE_ARGUMENTS = (
    NODE,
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
    """Disable a node, and migrate its instances: live, where the driver can."""
    return _relocate(args, "drain", {"cold": args.cold})


@COMMANDS.add("node fence", NODE, arg("--dry-run", action="store_true", help="only say what is at stake"), YES, FORMAT)
def fence(args: Namespace) -> int:
    """State that a node is off, so that it may be evacuated. Make sure of that first."""
    api = Api()
    cost = api.get("nodes", args.node, "fence")
    if args.dry_run:
        print_one(args, cost, {key: key for key in cost})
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
    """Rebuild a fenced node's instances elsewhere. Disks on pools are kept; local ones start afresh."""
    cost = Api().get("nodes", args.node, "fence")
    if cost["fresh_disks"] and cost["fenced"]:
        warn(_fresh_disks(cost["fresh_disks"], "this would" if args.dry_run else "this will"))
        if not args.dry_run and not _agrees(args, "Go on?"):
            return 1
    return _relocate(args, "evacuate", {})


@COMMANDS.add("node remove", NODE, arg("--force", action="store_true", help="give up its instances"), FORMAT)
def remove(args: Namespace) -> None:
    """Forget a node that is empty or fenced, with all its claims."""
    node = Api().request("DELETE", ("nodes", args.node), query={"force": args.force})
    print_one(args, node, {"removed": "name", "id": "id"})


def _relocate(args: Namespace, what: str, body: Row) -> int:
    api = Api()
    rows = api.post("nodes", args.node, what, body={**body, "dry_run": args.dry_run})
    if args.wait and not args.dry_run:
        _follow(api, {row["instance"]: row for row in rows if row["operation"]})
        rows += _still_claimed(api, args.node, rows) if what == "drain" else []
    of_disks = what == "evacuate" or any(row.get("fresh_disk") for row in rows)
    print_list(args, in_natural_order(rows), {k: v for k, v in _DEPARTURES.items() if of_disks or k != "DISK"})
    if failed := [row for row in rows if row["reason"]]:
        why = f"{failed[0]['name']}: {failed[0]['reason']}"
        warn(f"{len(failed)} of {counted(len(rows), 'instance')} cannot leave; {why}")
    return 1 if failed else 0


def _still_claimed(api: Api, node: str, departures: list[Row]) -> list[Row]:
    """What is on a drained node that no departure accounts for, such as a guest that was reported meanwhile."""
    named = {row["instance"] for row in departures}
    claims = [view["claim"] for view in api.get("nodes", node)["claims"] if view["state"] != "reserved"]
    return [
        {
            "instance": claim["instance"],
            "name": claim["id"],
            "operation": None,
            "destination": None,
            "fresh_disk": False,
        }
        | {"reason": f"the claim {claim['id']} has appeared meanwhile; drain again"}
        for claim in claims
        if claim["instance"] not in named
    ]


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


def _follow(api: Api, departures: dict[str, dict[str, object]]) -> None:
    """Wait for the moves. As each one ends, print its outcome and record it in `departures`."""
    ended: set[str] = set()

    def note(instance: Row) -> bool:
        if is_settled(instance) and instance["id"] not in ended:
            ended.add(instance["id"])
            field, text = ("reason", instance["reason"]) if instance["failed"] else ("destination", instance["node"])
            departures[instance["id"]][field] = text
            outcome = text if instance["failed"] else f"is on {text}"
            print(printable(f"[{len(ended)}/{len(departures)}] {instance['name']} {outcome}"), file=sys.stderr)
        return is_settled(instance)

    api.await_instances(list(departures), note)


def _show(args: Namespace, node: Row) -> None:
    print_one(args, node, _LINES)
