"""How a command is declared: its words, its arguments, and a function whose docstring is its help."""

import contextlib
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Handler = Callable[[Namespace], int | None]
"""Returns the exit status; None is 0."""


class Argument(NamedTuple):
    flags: tuple[str, ...]
    settings: dict[str, Any]


class Command(NamedTuple):
    words: tuple[str, ...]
    arguments: tuple[Argument, ...]
    handler: Handler


class Commands(list[Command]):
    def add(self, words: str, *arguments: Argument) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.append(Command(tuple(words.split()), arguments, handler))
            return handler

        return register


def arg(*flags: str, **settings: Any) -> Argument:
    """As for argparse's `add_argument`."""
    return Argument(flags, settings)


def between(least: int, most: int, kind: Callable[[str], float] = int) -> Callable[[str], float]:
    """The `type` of a number with limits."""

    def number(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        raise ArgumentTypeError(f"must be a {'whole ' * (kind is int)}number from {least} to {most}")

    return number


TRAILING_COMMAND = arg("--")
"""The words after `--`, which the handler gets as `args.command`."""
NODE = arg("node", metavar="NODE", help="a name or an id")
NOVA = arg("--nova", action="store_true", help="ask about Nova's hosts, in a cloud that also has agents")
FORMAT = arg("-f", "--format", choices=["table", "json"], default="table", help="how to print (default: table)")
WAIT = arg("--wait", action="store_true", help="wait for the outcome, and exit 1 if it is a failure")
CONFIG_FILE = arg(
    "--config-file",
    action="append",
    default=[],
    metavar="FILE",
    help="a file of options, such as the daemons read; repeatable",
)


def config_arguments(args: Namespace) -> list[str]:
    return [word for path in args.config_file for word in ("--config-file", path)]


def given_flags(args: Namespace, arguments: Iterable[Argument]) -> list[str]:
    """Those of the flags that have a value. None of them may have a default that is true."""
    flags = (each.flags[0] for each in arguments)
    return [flag for flag in flags if getattr(args, flag.removeprefix("--").replace("-", "_"))]


def nova_of(args: Namespace) -> dict[str, Any]:
    """The field for `--nova`, only if it was given."""
    return {"nova": True} if args.nova else {}
