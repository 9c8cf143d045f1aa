"""For commands that open the database themselves, and so run where a conductor's configuration is."""

import contextlib
import logging
from argparse import Namespace
from collections.abc import Iterator

from roost.cli.command import config_arguments
from roost.common import config
from roost.common.database import Database


@contextlib.contextmanager
def open_database(args: Namespace) -> Iterator[Database]:
    # A command reports an outage once, as its error.
    logging.getLogger("roost.common.database").addHandler(logging.NullHandler())
    with contextlib.closing(Database(config.load(config_arguments(args), search=True).database.connection)) as database:
        yield database
