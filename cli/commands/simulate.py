"""Try a policy on a trace."""

from argparse import Namespace
from collections.abc import Mapping

from roost.cli.output import Columns, Row, print_list, print_one
from roost.cli.parsing.command import CONFIG_FILE, FORMAT, Commands, arg

COMMANDS = Commands()


@COMMANDS.add(
    "simulate",
    arg("--fleet", required=True, metavar="FILE", help="the nodes, in YAML"),
    arg("--trace", required=True, metavar="FILE", help="the arrivals, in CSV"),
    CONFIG_FILE,
    arg(
        "--compare",
        action="append",
        default=[],
        metavar="FILE",
        help="replay again with this configuration laid over the others; may be given more than once",
    ),
    arg("--queue", action="store_true", help="let every request wait for room, and report the waits"),
    arg("--flavors", metavar="FILE", help="the output of `roost flavor list -f json`, for strategy = pack"),
    arg("--plot", metavar="FILE", help="draw use and refusals over time, as .png, .svg or .pdf"),
    FORMAT,
)
def simulate(args: Namespace) -> None:
    """Replay a trace on a fleet, through the scheduler's own decision code. It needs no daemon."""
    from roost.agent.fleet_file import read_fleet
    from roost.cli.replay import comparison, plot
    from roost.cli.replay.trace import read_trace
    from roost.common import wire

    if args.plot:
        plot.check_plot(args.plot)
    confs = comparison.load_configurations(args.config_file, args.compare)
    flavors = comparison.read_flavors(args.flavors) if args.flavors else []
    runs = list(comparison.compare(read_fleet(args.fleet), read_trace(args.trace), confs, flavors, queue=args.queue))
    if args.compare:
        print_list(args, [{"configuration": run.name, **wire.plain(run.result)} for run in runs], _COLUMNS)
    else:
        print_one(args, wire.plain(runs[0].result), _LINES)
    if args.plot:
        plot.draw(runs, args.plot)


def _percent(row: Row, used: Mapping[str, int]) -> dict[str, str]:
    return {name: f"{amount / row['capacity'][name]:.1%}" for name, amount in used.items()}


def _at_first_refusal(row: Row) -> dict[str, str] | None:
    return _percent(row, row["first_refusal"]["used"]) if row["first_refusal"] else None


def _first_refusal(row: Row) -> str | None:
    return "at {at:.10g} s: {reason}".format(**row["first_refusal"]) if row["first_refusal"] else None


def _waits(row: Row) -> str | None:
    return (
        "mean {mean:.0f} s, p99 {p99:.0f} s, longest {longest:.0f} s".format(**row["waits"]) if "waits" in row else None
    )


_LINES: Columns = {
    "placed": "placed",
    "refused": "refused",
    "refused_resources": "refused_resources",
    "peak_used": lambda row: _percent(row, row["peak_used"]),
    "first_refusal": _first_refusal,
    "used_then": _at_first_refusal,
    "preempted": lambda row: row.get("preempted"),
    "never_started": lambda row: row.get("never_started") or None,
    "waits": _waits,
}
_COLUMNS: Columns = {
    "CONFIGURATION": "configuration",
    "PLACED": "placed",
    "REFUSED": "refused",
    "REFUSED RESOURCES": "refused_resources",
    "IN USE AT FIRST REFUSAL": _at_first_refusal,
    "PREEMPTED": _LINES["preempted"],
    "NEVER STARTED": _LINES["never_started"],
    "WAITS": _waits,
}
