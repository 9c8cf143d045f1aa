"""Show Roost at work."""

from argparse import Namespace

from roost.cli.commands import build_parser
from roost.cli.parsing.command import Commands

COMMANDS = Commands()


@COMMANDS.add("demo")
def demo(args: Namespace) -> int:
    """Place a mixed workload on a sample fleet and this machine, and explain a refusal."""
    from roost.cli.local.demo import run_demo

    return run_demo(build_parser())
