"""Create, list and revoke tokens for the HTTP APIs."""

import contextlib
import json
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote

from roost.cli.command import CONFIG_FILE, FORMAT, Commands, arg
from roost.cli.output import Columns, print_list
from roost.common.errors import InvalidInput

if TYPE_CHECKING:
    from roost.common.database import Database
    from roost.common.tokens import Tokens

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
    arg("--role", choices=["admin", "member", "reader"], default="member", help="default: member"),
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
    print(json.dumps(about, indent=2) if args.format == "json" else token)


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
    from roost.common import schema
    from roost.common.tokens import Tokens

    with _database(args) as database:
        schema.check(database)
        yield Tokens(database)


def _database(args: Namespace) -> "contextlib.AbstractContextManager[Database]":
    from roost.cli.local import open_database
    from roost.common.database import Database

    if args.state_dir is None:
        return open_database(args)
    if args.config_file:
        raise InvalidInput("give --config-file or --state-dir, not both")
    path = os.path.abspath(os.path.join(args.state_dir, "roost.sqlite"))
    if not os.path.isfile(path):
        raise InvalidInput(f"there is no {path}: give the folder that `roost up --state-dir` was given")
    return contextlib.closing(Database(f"sqlite:///{quote(path)}"))
