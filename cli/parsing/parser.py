"""The command-line parser, with its help text and its hints for typos."""

import argparse
import re
import sys
from collections.abc import Collection, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from roost.cli.output import printable, wrapped
from roost.cli.parsing.command import TRAILING_COMMAND
from roost.common.errors import did_you_mean, quoted
from roost.common.packages import modules_of

_SECTIONS = {
    "Get started": ("demo", "up"),
    "Run instances": ("instance", "flavor", "image", "group", "explain", "capacity"),
    "Share among projects": ("quota", "queue", "usage"),
    "Manage the fleet": (
        "node",
        "plan",
        "recovery",
        "aggregate",
        "pool",
        "trash",
        "audit",
        "simulate",
        "import",
        "export",
    ),
    "Set up and maintain": ("doctor", "db", "token", "upgrade", "nova", "completion"),
}
"""The order of `roost --help`. A command that is not named here comes last."""
_ADVICE = """\
`roost COMMAND --help` says more. Commands find the cloud through ROOST_URL and ROOST_TOKEN.
Exit status: 0 done, 1 refused or failed, 2 bad input."""


class Parser(argparse.ArgumentParser):
    """The parser of `roost`, of a noun such as `roost node`, or of one command.

    Flags cannot be abbreviated, or each new one could break a script that shortened another.
    """

    def __init__(self, **settings: Any) -> None:
        self.arguments: list[argparse.Action] = []
        super().__init__(allow_abbrev=False, **settings)
        self.children: dict[str, Parser] = {}
        self._branches: Any = None
        self.takes_command = False
        self.set_defaults(parser=self)

    def add_argument(self, *flags: str, **settings: Any) -> argparse.Action:
        if "choices" in settings:
            settings["type"] = partial(_choose, settings["choices"])
        self.arguments.append(super().add_argument(*flags, **settings))
        return self.arguments[-1]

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
        self.check_command(words)
        args = argparse.Namespace()
        _, extra = self.parse_known_args(words, args)
        chosen: Parser = args.parser
        if extra:
            chosen.refuse(extra)
        if chosen.children:
            chosen.exit(2, chosen.format_help())
        chosen.refuse_empty(args)
        return args

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        if not (self.takes_command and "--" in args):
            return super().parse_known_args(args, namespace)
        # As in any command, the word after `--` may also be a name that begins with a dash. argparse knows which.
        end = args.index("--") + 1
        parsed, extra = super().parse_known_args(args[: end + 1], namespace)
        if extra[-1:] == args[end : end + 1]:
            parsed.command, extra = args[end:], extra[:-1]
        else:
            extra += args[end + 1 :]
        return parsed, [word for word in extra if word != "--"]

    def take_command(self) -> None:
        """Call it after the last argument has been added."""
        self.takes_command = True
        self.set_defaults(command=[])
        self.usage = self.format_usage().removeprefix("usage: ").rstrip() + " [-- COMMAND...]"

    def refuse_empty(self, args: argparse.Namespace) -> None:
        """Reject an empty value instead of treating the flag as absent: it is most often an unset shell variable."""
        for action in self.arguments:
            value = getattr(args, action.dest, None)
            if action.default != "" and "" in (value if isinstance(value, list) else [value]):
                self.error(f"{action.option_strings[-1] if action.option_strings else action.metavar} cannot be empty")

    def refuse(self, extra: Sequence[str]) -> NoReturn:
        flag = next((word.partition("=")[0] for word in extra if word.startswith("-")), None)
        if flag is None:
            self.error(f"unexpected argument {quoted(extra[0])}")
        known = [name for action in self.arguments for name in action.option_strings]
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

    def check_command(self, words: Sequence[str]) -> None:
        """Refuse an unknown command with a hint, before argparse would refuse it with a list of them all."""
        for place, word in enumerate(words if self.children else ()):
            if word in self.children:
                self.children[word].check_command(words[place + 1 :])
            if word in self.children or word in ("-h", "--help", "--version"):
                break
            if not re.match(r"--?[^\d-]", word):
                below = [f"{noun} {word}" for noun, child in self.children.items() if word in child.children]
                hint = f"; did you mean {' or '.join(below)}?" if below else _hint(word, self.children)
                self.error(f"unknown command {quoted(word)}{hint}")


def _choose(choices: Collection[str], word: str) -> str:
    if word not in choices:
        raise argparse.ArgumentTypeError(f"unknown {quoted(word)}{_hint(word, choices)}")
    return word


def _hint(word: str, known: Collection[str]) -> str:
    return did_you_mean(word, known) or f"; choose from {', '.join(known)}"


class _Version(argparse.Action):
    """argparse's own action needs the version at every start, and looking it up is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        sys.stdout.write(f"roost {version('roost')}\n")
        parser.exit()


def parser_for(package: ModuleType) -> Parser:
    """Each of the package's modules has `COMMANDS`, and a docstring that describes their noun."""
    top = Parser(prog="roost", description="A cluster scheduler for virtual machines, containers and bare metal.")
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    for module in modules_of(package):
        for (*noun, verb), arguments, handler in module.COMMANDS:
            leaf = (top.child(noun[0], module.__doc__) if noun else top).child(verb, handler.__doc__)
            for argument in arguments:
                if argument is TRAILING_COMMAND:
                    leaf.take_command()
                else:
                    leaf.add_argument(*argument.flags, **argument.settings)
            leaf.set_defaults(handler=handler)
    return top


def _summary(docstring: str | None) -> str:
    sentence = (docstring or "").partition("\n")[0].partition(". ")[0].rstrip(".")
    return sentence[:1].lower() + sentence[1:]
