"""Plan for the whole fleet: what can be lost, and which moves make room, empty nodes or even out the load."""

import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from roost.cli.client.conductor import Api
from roost.cli.output import (
    Columns,
    Row,
    as_json,
    as_text,
    counted,
    in_natural_order,
    local_time,
    print_list,
    printable,
    table,
    warn,
)
from roost.cli.parsing.command import CONFIG_FILE, FORMAT, NOVA, Commands, arg, between, nova_of
from roost.cli.parsing.shape_arguments import PLACING, placing_of
from roost.common.errors import InvalidInput, NotFound
from roost.common.planning import limits
from roost.common.sharing.durations import duration_text, parse_duration

if TYPE_CHECKING:
    from roost.cli.replay.offline_plans import OfflinePlans

COMMANDS = Commands()

MAX_ROWS = 20
"""Of stranded instances, in a table of several cases."""
PLAN = arg("plan", metavar="ID", help="a plan's id, or the start of it")
_FILES = (
    arg("--fleet", metavar="FILE", help="with --instances, plan from files and need no daemon: the nodes, in YAML"),
    arg("--instances", metavar="FILE", help="what is on each node, in CSV"),
    CONFIG_FILE,
    NOVA,
    FORMAT,
)
_BOUNDS = (
    arg(
        "--max-moves",
        type=between(0, limits.MAX_MOVES),
        metavar="N",
        help="the most moves that it may have (default: as many as gain)",
    ),
    arg("--aggregate", help="move instances only among the nodes of this aggregate"),
)
_RUNNING = ("applying", "cancelling")
_CASES: Columns = {
    "LOST": "name",
    "NODES": "nodes",
    "INSTANCES": "instances",
    "STRANDED": "stranded",
    "ANSWER": lambda row: "proved" if row["proved"] else f"the best found; at least {row['at_least']} for certain",
}
_STRANDED: Columns = {"STRANDED": "instance", "NODE": "node", "WHY": "reason"}
_PLANS: Columns = {
    "ID": "id",
    "GOAL": "goal",
    "STATE": "state",
    "CREATED": lambda row: local_time(row["created_at"]),
    "PROGRESS": "progress",
    "HELD UNTIL": lambda row: local_time(row["held_until"]),
    "SUMMARY": "summary",
}


@COMMANDS.add(
    "plan lose",
    arg("--node", action="extend", nargs="+", default=[], metavar="NODE", help="these nodes are lost together"),
    arg("--aggregate", help="the nodes of this aggregate are lost together"),
    arg("--each", metavar="KEY", help="`node`, or a key of aggregate metadata such as rack: each is lost in turn"),
    *_FILES,
)
def lose(args: Namespace) -> int:
    """Say which instances would find no room if nodes were lost, and why. It exits 1 if any would not."""
    if bool(args.node) + bool(args.aggregate) + bool(args.each) != 1:
        raise InvalidInput("say what is lost, with one of --node, --aggregate and --each")
    body, files = {"nodes": args.node, "aggregate": args.aggregate, "each": args.each} | nova_of(args), _files(args)
    try:
        report = files.plan_loss(body) if files else Api().post("losses", body=body)
    except NotFound as error:  # which would exit as if an instance were stranded
        raise InvalidInput(error.message) from None
    cases = in_natural_order(report["cases"])
    losing = [case for case in cases if case["stranded"]]
    if args.format == "json":
        print(as_json({"cases": cases}))
    else:
        _print_losses(cases, losing)
    return 1 if losing else 0


@COMMANDS.add(
    "plan room",
    *PLACING,
    arg(
        "--count",
        type=between(1, limits.MAX_COUNT),
        metavar="N",
        help="stop once this many fit (default: as many as can)",
    ),
    *_BOUNDS,
    *_FILES,
)
def room(args: Namespace) -> None:
    """Find moves that make room for more instances of a shape."""
    _create(args, {"goal": "room", "shape": placing_of(args, has_cloud=not args.fleet), "count": args.count})


@COMMANDS.add("plan consolidate", *_BOUNDS, *_FILES)
def consolidate(args: Namespace) -> None:
    """Find moves that empty nodes."""
    _create(args, {"goal": "consolidate"})


@COMMANDS.add(
    "plan balance",
    arg("--by", choices=["allocation", "load"], default="allocation", help="what is claimed, or the measured CPU load"),
    arg(
        "--tolerance",
        type=between(0, limits.MAX_TOLERANCE, float),
        metavar="POINTS",
        help=f"nodes this many percent apart are even (default: {limits.TOLERANCE:g})",
    ),
    *_BOUNDS,
    *_FILES,
)
def balance(args: Namespace) -> None:
    """Find moves that even out the nodes."""
    _create(args, {"goal": "balance", "by": args.by, "tolerance": args.tolerance})


@COMMANDS.add("plan list", FORMAT)
def list_(args: Namespace) -> None:
    """List the stored plans, newest first."""
    print_list(args, Api().get("plans"), _PLANS)


@COMMANDS.add("plan show", PLAN, FORMAT)
def show(args: Namespace) -> None:
    """Show a plan's moves, and how far each has got."""
    _print_plan(args, Api().get("plans", args.plan))


@COMMANDS.add(
    "plan apply",
    PLAN,
    arg(
        "--at-once",
        type=between(1, limits.MAX_AT_ONCE),
        default=limits.AT_ONCE,
        metavar="N",
        help="the most moves under way at once (default: %(default)s)",
    ),
    arg(
        "--hold",
        default=duration_text(limits.HOLD_S),
        metavar="TIME",
        help="how long its room stays held afterwards (default: %(default)s)",
    ),
    arg("--wait", action="store_true", help="follow it to its end, and exit 1 unless every move is made"),
    FORMAT,
)
def apply(args: Namespace) -> int:
    """Make a plan's moves, or go on with one that was cancelled. Conductors carry it on, whoever waits."""
    api, body = Api(), {"at_once": args.at_once, "hold": parse_duration(args.hold, "--hold")}
    plan = api.post("plans", args.plan, "apply", body=body)
    if args.wait:
        _follow(api, plan)
    _print_plan(args, plan := api.get("plans", plan["id"]))
    missed = [move for move in plan["moves"] if move["state"] != "done"] if args.wait else []
    if missed:
        first = f"{missed[0]['instance']}: {missed[0]['reason'] or 'the plan was cancelled'}"
        warn(f"{len(missed)} of {counted(len(plan['moves']), 'move')} were not made; {first}")
    return 1 if missed else 0


@COMMANDS.add("plan cancel", PLAN, FORMAT)
def cancel(args: Namespace) -> None:
    """Begin no more of a plan's moves, and give up the room that it holds. Moves under way go on to their end."""
    api = Api()
    _print_plan(args, api.get("plans", api.post("plans", args.plan, "cancel")["id"]))


def _files(args: Namespace) -> "OfflinePlans | None":
    if not (args.fleet or args.instances or args.config_file):
        return None
    if not (args.fleet and args.instances):
        raise InvalidInput("a plan from files needs both --fleet and --instances")
    if args.nova:
        raise InvalidInput("--nova asks the running scheduler, so it cannot go with --fleet and --instances")
    from roost.cli.replay.offline_plans import OfflinePlans

    return OfflinePlans(args.fleet, args.instances, args.config_file)


def _create(args: Namespace, fields: Row) -> None:
    given = {**fields, "max_moves": args.max_moves, "aggregate": args.aggregate} | nova_of(args)
    body, files = {name: value for name, value in given.items() if value is not None}, _files(args)
    _print_plan(args, files.create_plan(body) if files else Api().post("plans", body=body))


def _follow(api: Api, plan: Row) -> None:
    shown, start = None, time.monotonic()
    while plan["state"] in _RUNNING:
        time.sleep(min(0.05 + (time.monotonic() - start) / 10, 2))
        if (plan := api.get("plans", plan["id"], moves=False))["progress"] != shown:
            shown = plan["progress"]
            ended = sum(shown.get(state, 0) for state in ("done", "skipped", "failed"))
            print(f"[{ended}/{sum(shown.values())}] {as_text(shown)}", file=sys.stderr)


def _print_losses(cases: list[Row], losing: list[Row]) -> None:
    stranded = [each for case in losing for each in case["stranded_instances"]]
    shown = stranded if len(cases) == 1 else stranded[:MAX_ROWS]
    parts = [table(cases if len(cases) <= MAX_ROWS else losing, _CASES) if losing or len(cases) <= MAX_ROWS else ""]
    ids: Columns = {"ID": "instance_id"} if len({each["instance"] for each in shown}) < len(shown) else {}
    parts.append(table(shown, {**ids, **_STRANDED}) if shown else "")
    if more := sum(case["stranded"] for case in losing) - len(shown):
        parts.append(f"{more} more are stranded: ask for one case, or use -f json.")
    if len(cases) != 1:
        parts.append(f"{len(cases) - len(losing)} of {len(cases)} can be lost, one at a time.")
    print("\n\n".join(filter(None, parts)))


def _print_plan(args: Namespace, plan: Row) -> None:
    if args.format == "json":
        print(as_json(plan))
        return
    if plan.get("nova"):
        _print_commands(plan)
        return
    is_proposed = plan["state"] == "proposed"
    columns: Columns = {
        "INSTANCE": "instance",
        "FROM": "from",
        "TO": "to",
        "OPERATION": "operation",
        "GAIN": lambda row: f"{row['gain']:.2f}",
        "STATE": lambda row: None if is_proposed else row["state"],
        "WHY": lambda row: row["reason"] or row["purpose"],
    }
    lines = [_as_sentence(plan["summary"])]
    missed = {move["from"] for move in plan["moves"] if move["state"] in ("skipped", "failed")}
    if emptied := [name for name in plan["emptied"] or () if name not in missed]:
        lines.append(f"It empties {', '.join(emptied)}.")
    if not is_proposed:
        lines[0] = f"As planned, {plan['summary']}."
        lines.append(f"The plan is {plan['state']}. {as_text(plan['progress'])}".strip())
        if missed:
            lines.append("Some moves were not made, so it gains less than that.")
    elif plan["moves"] and plan["created_at"]:
        lines.append(f"To make them: roost plan apply {plan['id']}")
    if plan["held_until"] and plan["state"] == "done":
        lines.append(f"Its room is held until {local_time(plan['held_until'])}; `roost plan cancel` gives it up.")
    elif plan["state"] in ("done", "cancelled") and plan["goal"] != "balance":
        lines.append("It holds no room.")
    if plan["moves"]:
        print(table(plan["moves"], columns), end="\n\n")
    print("\n".join(map(printable, lines)))


def _print_commands(plan: Row) -> None:
    """A shell script. Users' text stands only in comments, on one line."""
    notes = [_as_sentence(plan["summary"])]
    notes += [f"It empties {', '.join(plan['emptied'])}."] if plan["emptied"] else []
    if plan["moves"]:
        notes.append("Run these in order, as with `sh -e`. Nova asks the scheduler about each again; no room is held.")
        notes.append("A live migration that is rolled back still exits 0, so plan again to see what is left.")
    lines = [f"# {printable(each)}" for each in notes]
    for move in plan["moves"]:
        cold = ", cold: if it runs, it restarts" if move["operation"] == "migrate" else ""
        lines += [printable(f"# {move['instance']}: {move['from']} to {move['to']}{cold}"), *move["commands"]]
    print("\n".join(lines))


def _as_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
