"""Puts what a release stored back in place, as that release left it, on any kind of database."""

import contextlib
import sqlite3
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from roost.common.db import schema
from roost.common.db.engine import Database
from tests.stored.make import FILES

DATABASE, *AGENT_FILES = FILES


def load(release, folder, url):
    """The agent's files go in `folder`, and the rest in the empty database at `url`."""
    (folder / "agent").mkdir()
    for file in AGENT_FILES:
        _to_sqlite(release, file, folder / file)
    if url.startswith("sqlite"):
        _to_sqlite(release, DATABASE, sa.make_url(url).database)
        return
    _to_sqlite(release, DATABASE, folder / "stored.sqlite")
    rows = rows_of(f"sqlite:///{folder}/stored.sqlite")
    with contextlib.closing(Database(url)) as database, database.transaction() as connection:
        _migrate(connection, rows["alembic_version"][0]["version_num"])
        for name, table in _tables(connection).items():
            connection.execute(table.delete())
            if rows[name]:
                connection.execute(table.insert(), rows[name])
            # MariaDB moves a counter past the ids that it is given, and PostgreSQL does not.
            if connection.dialect.name == "postgresql" and (column := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(name, column.name)
                connection.execute(sa.select(sa.func.setval(sequence, sa.func.max(column))))


def rows_of(url):
    """Every row, by table, in order of key."""
    with contextlib.closing(Database(url)) as database, database.reading() as connection:
        return {
            name: [dict(row) for row in connection.execute(table.select().order_by(*table.primary_key)).mappings()]
            for name, table in _tables(connection).items()
        }


def _to_sqlite(release, file, path):
    with contextlib.closing(sqlite3.connect(path)) as restored:
        restored.executescript((release / f"{Path(file).stem}.sql").read_text())


def _migrate(connection, version):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(schema.__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, version)


def _tables(connection):
    found = sa.MetaData()
    found.reflect(connection)
    return found.tables
