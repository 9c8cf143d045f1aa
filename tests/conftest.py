import functools
import io
import json
from contextlib import closing, redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

from roost.cli.main import main
from roost.common.db import schema
from roost.common.db.engine import Database
from tests.rig import servers
from tests.rig.cache_check import check_cloud, watching
from tests.rig.keystone import MockKeystone

pytest_plugins = ["roost.testing.fixtures", "tests.rig.packages", "tests.rig.resource_view"]


def pytest_collection_modifyitems(items):
    for item in items:
        if {"rabbitmq", "postgresql", "mariadb"} & set(item.fixturenames):
            item.add_marker(pytest.mark.servers)


@pytest.fixture(scope="session")
def rabbitmq():
    with servers.RabbitMQ() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with servers.PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with servers.MariaDB() as server:
        yield server


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.servers) for name in ("postgresql", "mariadb"))]
)
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/roost.sqlite"
    return request.getfixturevalue(request.param).new_url()


@pytest.fixture
def database(database_url):
    """One of each kind, with Roost's tables."""
    with closing(Database(database_url)) as database:
        schema.sync(database)
        yield database


@pytest.fixture
def keystone(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with MockKeystone() as server:
        yield server


@pytest.fixture(autouse=True)
def check_bare_caches():
    with watching():
        yield


@pytest.fixture
def roost_cloud(roost_cloud):
    """Roost's own fixture, which here also checks each scheduler's cache at teardown."""
    clouds = []

    def start(*arguments, **settings):
        clouds.append(roost_cloud(*arguments, **settings))
        return clouds[-1]

    yield start
    for cloud in clouds:
        check_cloud(cloud)


@pytest.fixture
def local_cloud(roost_cloud):
    """As `roost_cloud`, with direct calls in place of the fake transport, which takes seconds to stop."""
    return functools.partial(roost_cloud, transport="local")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch):
    """Runs the `roost` command within this process, against a cloud or with none."""

    def run(cloud, *arguments):
        for name, value in (cloud.env if cloud else {}).items():
            monkeypatch.setenv(name, value)
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code
        return Ran(status, out.getvalue(), err.getvalue())

    return run
