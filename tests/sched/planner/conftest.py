import pytest

from tests.conductor.workflows.clouds import QUICK


@pytest.fixture
def start(local_cloud):
    return lambda fleet: local_cloud(fleet, QUICK)
