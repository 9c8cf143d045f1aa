import pytest

from roost.common.db import schema
from roost.common.db.engine import Database
from tests.rig.loops import HandClock


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/db")
    schema.sync(database)
    yield database
    database.close()


@pytest.fixture
def clock():
    return HandClock()
