"""A database that belongs to another program is named as such, and left alone."""

import contextlib

import pytest
import sqlalchemy as sa

from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import Conflict
from roost.testing.cloud import write_config


@pytest.mark.parametrize("version", ["422ece571366", "0001"])
def test_another_programs_database_is_refused(tmp_path, version):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/other.sqlite")) as database:
        database.write(lambda db: db.exec_driver_sql(f"CREATE TABLE alembic_version AS SELECT '{version}' version_num"))
        for action in (schema.sync, schema.check):
            with pytest.raises(Conflict, match="not Roost's"):
                action(database)
        assert sa.inspect(database.engine).get_table_names() == ["alembic_version"]


@pytest.mark.parametrize("table", ["instances", "migrate_version"])
def test_so_is_one_that_has_tables_and_no_version(tmp_path, cli, table):
    url = f"sqlite:///{tmp_path}/other.sqlite"
    with contextlib.closing(Database(url)) as database:
        database.write(lambda db: db.exec_driver_sql(f"CREATE TABLE {table} (id INTEGER)"))
        config = write_config(tmp_path / "roost.conf", {"database": {"connection": url}})
        ran = cli(None, "db", "sync", "--config-file", config)
        assert (ran.status, f"not Roost's, but another program's, with the table '{table}'" in ran.err) == (1, True)
        assert sa.inspect(database.engine).get_table_names() == [table]
