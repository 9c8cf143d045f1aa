"""The command line's grammar, gathered from cli/commands, with its help and its answers to mistakes."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from roost.cli import commands
from roost.cli.output import printable, wrapped
from roost.common.errors import did_you_mean, quoted
from roost.common.packages import modules_of

_SECTIONS = {
    "Get started": ("demo", "up"),
    "Run instances": ("instance", "flavor", "group", "explain", "capacity"),
    "Manage the fleet": ("node", "aggregate", "pool", "audit", "simulate", "import", "export"),
    "Set up and maintain": ("doctor", "db", "token", "upgrade", "nova", "completion"),
}
"""The order of `roost --help`. A command that is not named here comes last."""
_ADVICE = """\
`roost COMMAND --help` says more. Commands find the cloud through ROOST_URL and ROOST_TOKEN.
Exit status: 0 done, 1 refused or failed, 2 bad input."""


class Parser(argparse.ArgumentParser):
    """Of `roost`, of a noun such as `roost node`, or of one command.

    Flags cannot be abbreviated, or each new one could break a script that shortened another.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.children: dict[str, Parser] = {}
        self._branches: Any = None
        self.set_defaults(parser=self)

    def child(self, word: str, docstring: str | None) -> "Parser":
        if self._branches is None:
            self._branches = self.add_subparsers(metavar="COMMAND", prog=self.prog)
        if word not in self.children:
            self.children[word] = self._branches.add_parser(word, help=_summary(docstring), description=docstring)
        return self.children[word]

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        """Exits with help if no command is named, and with status 2 on a mistake."""
        if words and words[0] == "help":
            words = [*words[1:], "--help"]
        args, extra = self.parse_known_args(words)
        chosen: Parser = args.parser
        if extra:
            chosen.refuse(extra)
        if chosen.children:
            chosen.exit(2, chosen.format_help())
        chosen.refuse_empty(args)
        return args

    def refuse_empty(self, args: argparse.Namespace) -> None:
        """An empty value is most often a variable that the shell did not know, so it never counts as an absent flag."""
        for action in self._actions:
            value = getattr(args, action.dest, None)
            if action.default != "" and "" in (value if isinstance(value, list) else [value]):
                self.error(f"{action.option_strings[-1] if action.option_strings else action.metavar} cannot be empty")

    def refuse(self, extra: Sequence[str]) -> NoReturn:
        flag = next((word.partition("=")[0] for word in extra if word.startswith("-")), None)
        if flag is None:
            self.error(f"unexpected argument {quoted(extra[0])}")
        known = [name for action in self._actions for name in action.option_strings]
        longer = [name for name in known if name.startswith(flag) and len(flag) > len("--")]
        hint = f"; did you mean {' or '.join(longer)}?" if longer else did_you_mean(flag, known)
        self.error(f"unknown flag {quoted(flag)}{hint}")

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nSee `{self.prog} --help`.\n")

    def format_help(self) -> str:
        if not self.children:
            return super().format_help()
        is_top = " " not in self.prog
        sections = dict(_SECTIONS) if is_top else {}
        listed = {word for words in sections.values() for word in words}
        sections["Other commands" if is_top else "Commands"] = tuple(w for w in self.children if w not in listed)
        paragraphs = [f"usage: {self.prog} {'[--version] ' * is_top}COMMAND ...", self.description or ""]
        paragraphs += [self._listing(title, words) for title, words in sections.items() if words]
        return "\n\n".join([*paragraphs, _ADVICE if is_top else f"`{self.prog} COMMAND --help` says more."]) + "\n"

    def _listing(self, title: str, words: Sequence[str]) -> str:
        width = max(map(len, self.children))
        lines = [wrapped(f"  {word:<{width}}  ", _summary(self.children[word].description)) for word in words]
        return "\n".join([f"{title}:", *lines])

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is None or value in action.choices:
            return
        known = [str(choice) for choice in action.choices]
        hint = did_you_mean(str(value), known) or f"; choose from {', '.join(known)}"
        if action is not self._branches:
            raise argparse.ArgumentError(action, f"unknown {quoted(value)}{hint}")
        if below := [f"{word} {value}" for word, child in self.children.items() if value in child.children]:
            hint = f"; did you mean {' or '.join(below)}?"
        self.error(f"unknown command {quoted(value)}{hint}")


class _Version(argparse.Action):
    """argparse's own action needs the version at every start, and looking it up is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"roost {version('roost')}\n")
        parser.exit()


def build_parser() -> Parser:
    top = Parser(prog="roost", description="A cluster scheduler for virtual machines, containers and bare metal.")
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    for module in modules_of(commands):
        for (*noun, verb), arguments, handler in module.COMMANDS:
            leaf = (top.child(noun[0], module.__doc__) if noun else top).child(verb, handler.__doc__)
            for flags, settings in arguments:
                leaf.add_argument(*flags, **settings)
            leaf.set_defaults(handler=handler)
    return top


def _summary(docstring: str | None) -> str:
    sentence = (docstring or "").partition("\n")[0].partition(". ")[0].rstrip(".")
    return sentence[:1].lower() + sentence[1:]
