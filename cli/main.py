"""The entry point of `roost`. Exit status: 0 done, 1 refused or failed, 2 bad input."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from roost.cli import commands
from roost.cli.output import printable
from roost.common.concurrency import tame_eventlet
from roost.common.errors import InvalidInput, RoostError, did_you_mean
from roost.common.packages import modules_of


class _Parser(argparse.ArgumentParser):
    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            known = [str(choice) for choice in action.choices]
            hint = did_you_mean(str(value), known) or f"; choose from {', '.join(known)}"
            raise argparse.ArgumentError(action, f"unknown {value!r}{hint}")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="roost", description="A cluster scheduler for virtual machines, containers and bare metal.")
    top = parser.add_subparsers(metavar="COMMAND", required=True)
    nouns: dict[str, Any] = {}
    for module in modules_of(commands):
        for (*noun, verb), arguments, handler in module.COMMANDS:
            if noun and noun[0] not in nouns:
                group = top.add_parser(noun[0], help=_summary(module.__doc__), description=module.__doc__)
                nouns[noun[0]] = group.add_subparsers(metavar="COMMAND", required=True)
            leaf = (nouns[noun[0]] if noun else top).add_parser(
                verb, help=_summary(handler.__doc__), description=handler.__doc__
            )
            for flags, settings in arguments:
                leaf.add_argument(*flags, **settings)
            leaf.set_defaults(handler=handler)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    tame_eventlet()
    try:
        args = build_parser().parse_args(arguments)
        status: int | None = args.handler(args)
        sys.stdout.flush()
    except RoostError as error:
        print(f"roost: {printable(error.message)}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def _summary(docstring: str | None) -> str:
    line = (docstring or "").partition("\n")[0].rstrip(".")
    return line[:1].lower() + line[1:]
