"""Complete commands in a shell."""

from argparse import Namespace

from roost.cli.commands import build_parser
from roost.cli.parsing.command import Commands, arg

COMMANDS = Commands()


@COMMANDS.add("completion", arg("shell", choices=["bash", "zsh", "tcsh"], help="the shell to write it for"))
def completion(args: Namespace) -> None:
    """Print a script that completes commands and flags in a shell. Load it with eval "$(roost completion bash)"."""
    import shtab

    print(shtab.complete(build_parser(), args.shell))
