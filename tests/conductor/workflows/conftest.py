from contextlib import ExitStack

import pytest

from roost.testing.cloud import Cloud
from tests.conductor.workflows.clouds import QUICK
from tests.rig.cache_check import check_cloud


@pytest.fixture
def start(tmp_path):
    def start(fleet=None, database=None, **agents):
        settings = QUICK | {"simulated": {"pool_path": tmp_path / "pools"}}
        cloud = stack.enter_context(Cloud(tmp_path, fleet, settings, transport="local", database=database))
        stack.callback(check_cloud, cloud)
        for name, own in agents.items():
            cloud.start_agent(own, name)
        return cloud

    with ExitStack() as stack:
        yield start


@pytest.fixture
def disks(tmp_path):
    """What each disk outside the trash holds: the id of the claim that it was first made for."""
    return lambda: sorted(path.read_text() for kind in ("disks", "pools") for path in tmp_path.glob(f"**/{kind}/*.*"))
