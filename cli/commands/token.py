"""Create, list and revoke tokens for the HTTP APIs."""

import contextlib
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING

from roost.cli.output import Columns, as_json, print_list
from roost.cli.parsing.command import CONFIG_FILE, FORMAT, Commands, arg

if TYPE_CHECKING:
    from roost.common.http.tokens import Tokens

COMMANDS = Commands()

NAME = arg("name", metavar="NAME", help="who holds it")
DATABASE = (CONFIG_FILE, arg("--state-dir", metavar="DIR", help="in place of a file: the folder of `roost up`"))
COLUMNS: Columns = {
    "NAME": "name",
    "ROLE": "role",
    "PROJECT": "project",
    "CREATED": lambda row: time.strftime("%Y-%m-%d %H:%M", time.localtime(row["created_at"])),
}


@COMMANDS.add(
    "token create",
    NAME,
    arg("--role", choices=["admin", "auditor", "member", "reader"], default="member", help="default: member"),
    arg("--project", default="default", help="the project that it acts in (default: default)"),
    *DATABASE,
    FORMAT,
)
def create(args: Namespace) -> None:
    """Print a new token. It cannot be shown again."""
    from roost.common.context import Role

    with _tokens(args) as tokens:
        token = tokens.create(args.name, Role(args.role), args.project)
    about = {"name": args.name, "role": args.role, "project": args.project, "token": token}
    print(as_json(about) if args.format == "json" else token)


@COMMANDS.add("token list", *DATABASE, FORMAT)
def list_(args: Namespace) -> None:
    """List who holds a token."""
    from roost.common.wire import plain

    with _tokens(args) as tokens:
        print_list(args, plain(tokens.all()), COLUMNS)


@COMMANDS.add("token revoke", NAME, *DATABASE)
def revoke(args: Namespace) -> None:
    """Make a token useless from now on."""
    with _tokens(args) as tokens:
        tokens.revoke(args.name)


@contextlib.contextmanager
def _tokens(args: Namespace) -> Iterator["Tokens"]:
    from roost.cli.local.database import open_database
    from roost.common.db import schema
    from roost.common.http.tokens import Tokens

    with open_database(args) as database:
        schema.check(database)
        yield Tokens(database)
