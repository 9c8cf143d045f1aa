"""`roost up`, as a user runs it."""

import json
import re
import signal
import stat

from roost.testing import wait_until
from tests.rig.deployment import Daemon, roost


def test_it_serves_reloads_and_keeps_its_state(tmp_path):
    state, fleet, settings = tmp_path / "a folder of 100% $state?", tmp_path / "fleet.yaml", tmp_path / "roost.conf"
    fleet.write_text("nodes: [{name: A, resources: {VCPU: 2}}]")
    settings.write_text("[conductor]\nbind = 127.0.0.1:0\n[scheduler]\nbind = 127.0.0.1:0\n")
    command = ["roost", "up", "--state-dir", state, "--fleet", fleet, "--config-file", settings]
    up = Daemon(command, tmp_path / "log").start()

    def run(words):
        return roost(*words.split(), env=dict(re.findall(r"export (\w+)=(\S+)", (state / "env").read_text())))

    try:
        up.expect()
        assert stat.S_IMODE((state / "env").stat().st_mode) == 0o600
        assert "only simulated" in up.log
        assert run("instance create web --vcpus 2 --wait").returncode == 0
        assert "in use by another" in roost(*command[1:]).stderr

        fleet.write_text("nodes: [{name: A, resources: {VCPU: nine}}]")
        up.process.send_signal(signal.SIGHUP)
        up.expect()
        assert "keeps its old configuration" in up.log
        fleet.write_text("nodes: [{name: A, resources: {VCPU: 9}}]")
        up.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "VCPU 2/9" in run("node list").stdout)

        up.stop(signal.SIGKILL)
        up.start().expect()
        assert [each["state"] for each in json.loads(run("instance list -f json").stdout)] == ["active"]
        assert run("audit").returncode == 0
    finally:
        status = up.stop()
    assert status == 0
    assert "Traceback" not in up.log
