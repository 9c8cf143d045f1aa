import pytest

from roost.testing.cloud import write_config
from tests.rig.settings import merged


@pytest.fixture
def doctor(cli, tmp_path):
    """Checks a node with these settings, and returns the findings by check. It has no broker, so it always fails."""

    def run(*layers, path=tmp_path / "agent.conf"):
        write_config(path, merged({"DEFAULT": {"state_path": tmp_path, "transport_url": "fake:/"}}, *layers))
        ran = cli(None, "doctor", "--config-file", path, "-f", "json")
        assert ran.err == ""
        assert all(each["advice"] for each in ran.json if each["result"] != "ok")
        return {each["check"]: each for each in ran.json if each["check"] != "broker"}

    return run
