"""The version of the shared database's schema. A version is the number in its migration's file name."""

from pathlib import Path

import sqlalchemy as sa

from roost.common.db.engine import Database
from roost.common.errors import Conflict, quoted

_MIGRATIONS = Path(__file__).with_name("migrations")
_BEFORE_HEAD = {
    *("alembic_version", "aggregates", "catalogues", "claims", "custom_classes", "custom_traits", "nodes"),
    *("providers", "pulses", "removals", "server_groups", "tombstones"),
}
"""What the first migration creates before `ledger_head`. On MariaDB, others see these while it runs."""


def sync(database: Database) -> str | None:
    """Create or upgrade the schema, and return its version."""
    # Imported here, because it would slow every daemon's start-up.
    from alembic import command
    from alembic.config import Config

    versions(database)
    config = Config()
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    with database.transaction() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    return versions(database)[0]


def versions(database: Database) -> tuple[str | None, str]:
    """The database's schema version, and the version that this code needs. Raises `Conflict` for an unknown one."""
    known = sorted(path.name[1:5] for path in _MIGRATIONS.glob("versions/v*.py"))
    with database.reading() as connection:
        tables = set(sa.inspect(connection).get_table_names())
        stamped = "alembic_version" in tables
        found = connection.scalar(sa.text("SELECT version_num FROM alembic_version")) if stamped else None
    if "ledger_head" not in tables and (found is not None or tables - _BEFORE_HEAD):
        table = min(tables - _BEFORE_HEAD, default="alembic_version")
        raise Conflict(
            f"the database is not Roost's, but another program's, with the table {quoted(table)}: "
            "check [database] connection, or give Roost an empty database"
        )
    if found is not None and found not in known:
        raise Conflict(f"the database has schema {found}, from a later release: upgrade Roost on this machine")
    return found, known[-1]


def check(database: Database) -> None:
    """Raise `Conflict`, saying what to run, unless the schema is the one that this code expects."""
    found, wanted = versions(database)
    if found != wanted:
        has = f"has schema {found}" if found else "has no schema"
        raise Conflict(f"the database {has}, and this release needs {wanted}: run `roost db sync`")
