"""Create or upgrade the database's schema."""

from argparse import Namespace

from roost.cli.parsing.command import CONFIG_FILE, Commands

COMMANDS = Commands()


@COMMANDS.add("db sync", CONFIG_FILE)
def sync(args: Namespace) -> None:
    """Create the schema, or upgrade it."""
    from roost.cli.local.database import open_database
    from roost.common.db import schema

    with open_database(args) as database:
        print(f"the database has schema {schema.sync(database)}")
