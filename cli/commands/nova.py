"""Prepare to serve a Nova: check its settings, replay its servers, and shadow its scheduler."""

import logging
from argparse import Namespace

from roost.cli.doctor.findings import Finding, report
from roost.cli.parsing.command import FORMAT, Commands, arg, between
from roost.common.sharing.durations import parse_duration

COMMANDS = Commands()

_FILES = arg("files", nargs="+", metavar="NOVA_CONF", help="nova-scheduler's own files")


@COMMANDS.add("nova check", _FILES, FORMAT)
def check(args: Namespace) -> int:
    """List what would differ if Roost took nova-scheduler's place. It reads Nova's databases, and changes nothing."""
    from roost.sched.nova.check import differences

    _hush_the_library()
    return report(args, [Finding(*difference) for difference in differences(args.files)])


@COMMANDS.add("nova replay", _FILES, FORMAT)
def replay(args: Namespace) -> int:
    """Put every server's stored request to Roost, and list those that could not be moved or evacuated.

    It reads Nova's databases and Placement, writes to neither, and exits 1 if it lists any.
    """
    from roost.cli.nova.replay import run_replay

    return run_replay(args.files, is_json=args.format == "json")


@COMMANDS.add(
    "nova shadow",
    _FILES,
    arg("--for", dest="duration", metavar="TIME", help="stop after this long, as in 30m or 2d (default: at Ctrl-C)"),
    arg("--calls", type=between(1, 10**9), metavar="N", help="stop after this many calls"),
    arg("--all", action="store_true", help="also print the calls on which the two agree"),
    FORMAT,
)
def shadow(args: Namespace) -> int:
    """Follow a live nova-scheduler, and print each call that Roost would have answered otherwise.

    It never answers and never claims. It exits 1 if it has found a difference. With -f json, each line is an object.
    """
    duration_s = None if args.duration is None else parse_duration(args.duration, "--for")
    from roost.cli.nova.shadow import ShadowReport, run_shadow

    _hush_the_library()
    return run_shadow(
        args.files, ShadowReport(is_json=args.format == "json", shows_all=args.all), duration_s, args.calls
    )


def _hush_the_library() -> None:
    """oslo.messaging has advice on Nova's queues, which is for the logs of Nova's own services."""
    for name in ("oslo.messaging", "oslo_messaging"):
        logging.getLogger(name).setLevel(logging.ERROR)
