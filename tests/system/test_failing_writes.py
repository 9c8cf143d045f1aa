"""Health and logs while the database answers reads and refuses writes."""

import contextlib
import itertools
import secrets
import time

import pytest
import requests

from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.availability import QUIET_S
from roost.common.db.engine import Database
from roost.common.errors import Unavailable
from roost.conductor.state.flavors import FLAVORS
from roost.sched.ledger.store import CHANGE_LOG
from roost.testing import wait_until
from roost.testing.cloud import Cloud
from tests.rig.small_disk import SmallDisk, SmallMariaDB, SmallPostgreSQL

pytestmark = [pytest.mark.long, pytest.mark.servers]


@contextlib.contextmanager
def full_sqlite(folder):
    with SmallDisk(folder / "disk") as disk:
        yield f"sqlite:///{folder}/disk/roost.sqlite", disk.full


@contextlib.contextmanager
def full_postgresql(_):
    with SmallPostgreSQL() as server:
        yield server.new_url(), server.disk.full


@contextlib.contextmanager
def full_mariadb(_):
    with SmallMariaDB() as server:
        yield server.new_url(), server.disk.full


class MariaDBWithPlainUser(SmallMariaDB):
    """read_only does not bind the rig's own user, who has every privilege."""

    def prepare(self):
        super().prepare()
        with open(self.folder / "init.sql", "a") as script:
            script.write("GRANT ALL ON roost0.* TO plain@'127.0.0.1' IDENTIFIED BY 'secret';\n")


@contextlib.contextmanager
def read_only_mariadb(_):
    @contextlib.contextmanager
    def fault():
        server.execute("SET GLOBAL read_only = ON")
        yield
        server.execute("SET GLOBAL read_only = OFF")

    with MariaDBWithPlainUser() as server:
        yield server.new_url().replace("//roost:", "//plain:"), fault


def health(cloud):
    with requests.Session() as session:
        session.trust_env = False
        return [session.get(f"{url}/healthcheck").status_code for url in (cloud.view_url, cloud.url)]


def writers(cloud):
    """A write through the scheduler and one through the conductor. Each tells whether it worked."""
    names = (f"n{number}" for number in itertools.count())
    session = requests.Session()
    session.trust_env = False

    def post(path, **body):
        answer = session.post(
            f"{cloud.url}/v1/{path}", json={"name": next(names), **body}, headers={"X-Auth-Token": cloud.token}
        )
        assert answer.status_code in (201, Unavailable.status), answer.text
        return answer.ok

    def padding():
        return {f"site:key{number}": secrets.token_hex(100) for number in range(30)}

    return [
        lambda: post("aggregates", metadata=padding()),
        lambda: post("flavors", resources={"VCPU": 1}, extra_specs=padding()),
    ]


def check_outage(folder, url, fault, caplog):
    caplog.set_level("INFO", "roost.common.database")
    with Cloud(folder, transport="local", database=url) as cloud:
        writes = writers(cloud)
        assert all(write() for write in writes)
        assert health(cloud) == [200, 200]
        with fault():
            for write in writes:
                wait_until(lambda: not write())  # noqa: B023
            for _ in range(20):
                assert health(cloud) == [503, 503]
                assert cloud.conductor.get_instances(Context()) == []
                for write in writes:
                    write()
            time.sleep(QUIET_S)  # so that probes decide
            assert health(cloud) == [503, 503]
        wait_until(lambda: health(cloud) == [200, 200])
        assert all(write() for write in writes)
    # One line from each daemon.
    assert [caplog.text.count(f"the database is {what}") for what in ("unavailable;", "available again")] == [2, 2]
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("place", [full_sqlite, full_postgresql, full_mariadb, read_only_mariadb])
def test_failing_writes_are_one_outage(place, tmp_path, caplog):
    with place(tmp_path) as (url, fault):
        check_outage(tmp_path / "cloud", url, fault, caplog)


@pytest.mark.parametrize("place", [full_sqlite, full_postgresql, full_mariadb])
def test_a_full_disk_shows_before_anybody_writes(place, tmp_path):
    with place(tmp_path) as (url, fault), Cloud(tmp_path / "cloud", transport="local", database=url) as cloud:
        with fault():
            wait_until(lambda: health(cloud) == [503, 503])
        wait_until(lambda: health(cloud) == [200, 200])


def test_room_in_another_mariadb_table_does_not_end_the_outage():
    def add_flavor(db):
        db.execute(FLAVORS.insert(), {"name": secrets.token_hex(8), "body": "x" * 4000})

    def takes_writes():
        with contextlib.suppress(Unavailable):
            database.check_writes()
            return True

    with SmallMariaDB() as server, contextlib.closing(Database(server.new_url())) as database:
        schema.sync(database)
        with database.transaction() as db:
            db.execute(CHANGE_LOG.insert(), {"position": 1, "previous": "", "mark": "", "body": "x" * 5_000_000})
            db.rollback()
        with server.disk.full():
            with pytest.raises(Unavailable, match="'flavors' is full"):
                for _ in range(1000):
                    database.write(add_flavor)
            time.sleep(QUIET_S)
            assert not takes_writes()
        wait_until(takes_writes)
        with database.reading() as db:
            assert db.execute(CHANGE_LOG.select()).all() == []
