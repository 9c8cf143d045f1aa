"""Fixtures: a Resource View with no providers, and the real Placement."""

import pytest

from roost.testing.cloud import Cloud
from tests.rig.cache_check import check_cloud
from tests.rig.placement import Placement, View


@pytest.fixture(scope="module")
def shared_cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("cloud"), transport="local") as cloud:
        yield cloud


@pytest.fixture
def view(shared_cloud):
    """The API of a cloud that has no agent and no provider."""
    client = View.of(shared_cloud)
    client.wipe()
    yield client
    check_cloud(shared_cloud)


@pytest.fixture(scope="session")
def placement_server():
    with Placement() as server:
        yield server


@pytest.fixture
def placement(placement_server):
    """The real Placement, with no provider."""
    client = View(placement_server.url)
    client.wipe()
    return client
