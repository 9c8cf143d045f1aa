"""The version of the shared database's schema."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from roost.common.database import Database
from roost.common.errors import Conflict


def sync(database: Database) -> str:
    """Create or upgrade the schema, and return its version."""
    config = _config()
    with database.transaction() as connection:
        _refuse_unknown(_version(connection), config)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
        return str(_version(connection))


def versions(database: Database) -> tuple[str | None, str | None]:
    """The schema that is there, and the one that this code needs. Raises `Conflict` for an unknown one."""
    config = _config()
    with database.reading() as connection:
        found = _version(connection)
    _refuse_unknown(found, config)
    return found, ScriptDirectory.from_config(config).get_current_head()


def check(database: Database) -> None:
    """Raise `Conflict`, saying what to run, unless the schema is the one that this code expects."""
    found, wanted = versions(database)
    if found != wanted:
        has = f"has schema {found}" if found else "has no schema"
        raise Conflict(f"the database {has}, and this release needs {wanted}: run `roost db sync`")


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def _version(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def _refuse_unknown(version: str | None, config: Config) -> None:
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if version is not None and version not in known:
        raise Conflict(f"the database has schema {version}, from a later release: upgrade Roost on this machine")
