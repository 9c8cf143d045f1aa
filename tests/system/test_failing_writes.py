"""Health and logs while the database answers reads and refuses writes."""

import contextlib
import itertools
import secrets

import pytest
import requests

from roost.common.context import Context
from roost.common.errors import Unavailable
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
        wait_until(lambda: health(cloud) == [200, 200])
        assert all(write() for write in writes)
    # One line from each daemon.
    assert [caplog.text.count(f"the database is {what}") for what in ("unavailable;", "available again")] == [2, 2]
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("place", [full_sqlite, full_postgresql, full_mariadb, read_only_mariadb])
def test_failing_writes_are_one_outage(place, tmp_path, caplog):
    with place(tmp_path) as (url, fault):
        check_outage(tmp_path / "cloud", url, fault, caplog)


@pytest.mark.parametrize("place", [full_sqlite, full_postgresql])
def test_a_full_disk_shows_before_anybody_writes(place, tmp_path):
    with place(tmp_path) as (url, fault), Cloud(tmp_path / "cloud", transport="local", database=url) as cloud:
        with fault():
            wait_until(lambda: health(cloud) == [503, 503])
        wait_until(lambda: health(cloud) == [200, 200])
