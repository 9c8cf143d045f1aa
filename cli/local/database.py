"""For commands that open the database themselves, and so run where a conductor's configuration is."""

import contextlib
import logging
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

from roost.cli.parsing.command import config_arguments
from roost.common import config
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput

FILE_NAME = "roost.sqlite"


def url_in(state_dir: str | Path) -> str:
    """The URL of the database that `roost up` keeps in its folder."""
    return f"sqlite:///{quote(str(Path(state_dir, FILE_NAME).absolute()))}"


def open_database(args: Namespace) -> "contextlib.closing[Database]":
    """The database in `--state-dir`, if the command has that flag, or else the configured one."""
    # A command reports an outage once, as its error.
    logging.getLogger("roost.common.database").addHandler(logging.NullHandler())
    if state_dir := getattr(args, "state_dir", None):
        if args.config_file:
            raise InvalidInput("give --config-file or --state-dir, not both")
        if not (path := Path(state_dir, FILE_NAME)).is_file():
            raise InvalidInput(f"there is no {path}: give the folder that `roost up --state-dir` was given")
        return contextlib.closing(Database(url_in(state_dir)))
    conf = config.load(config_arguments(args), search=True)
    if not conf.database.connection:
        other = ", or the folder of `roost up` with --state-dir" if "state_dir" in args else ""
        where = " or ".join(conf.config_file) or "/etc/roost"
        raise InvalidInput(f"no [database] connection in {where}: give a conductor's file with --config-file{other}")
    return contextlib.closing(Database(conf.database.connection))
