"""A database that belongs to another program is named as such, and left alone."""

import contextlib

import pytest
import sqlalchemy as sa

from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import Conflict


@pytest.mark.parametrize("version", ["422ece571366", "0001"])
def test_another_programs_database_is_refused(tmp_path, version):
    with contextlib.closing(Database(f"sqlite:///{tmp_path}/other.sqlite")) as database:
        database.write(lambda db: db.exec_driver_sql(f"CREATE TABLE alembic_version AS SELECT '{version}' version_num"))
        for action in (schema.sync, schema.check):
            with pytest.raises(Conflict, match="not Roost's"):
                action(database)
        assert sa.inspect(database.engine).get_table_names() == ["alembic_version"]
