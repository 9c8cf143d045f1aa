import pytest

from tests.sched.nova.mock_neutron import MockNeutron
from tests.sched.nova.mock_nova import MockNova


@pytest.fixture
def nova_with(tmp_path, local_cloud):
    """Starts a Roost that serves a mock Nova, whose nova.conf has these settings."""

    def start(settings=None, hosts=("a", "b"), refresh_interval=3600, fleet=None):
        nova = MockNova(tmp_path, settings)
        own = {"nova": {"config_file": nova.conf, "refresh_interval": refresh_interval}}
        nova.connect(local_cloud(fleet, settings=own))
        for host in hosts:
            nova.add_host(host)
        nova.announce()
        return nova

    return start


@pytest.fixture
def nova(nova_with):
    return nova_with()


@pytest.fixture
def neutron():
    with MockNeutron() as server:
        yield server
