"""An agent of each release, installed from its commit, works under this scheduler and conductor."""

import json
import subprocess
from pathlib import Path

import pytest

from roost.testing import wait_until
from tests.rig.backups import Backup
from tests.rig.checkout import borrowing_venv
from tests.rig.deployment import Deployment, roost
from tests.rig.needs import ROOT, need
from tests.system.machines import Machines

RELEASES = sorted(path.stem for path in Path(__file__).parent.glob("*.txt"))


def install(commit, folder):
    """Returns the bin folder of a venv that has that commit, and not this checkout."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"git's history back to {commit}")
    (source := folder / "source").mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    programs = borrowing_venv(folder / "venv")
    options = ["--quiet", "--ignore-installed", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([programs / "python", "-m", "pip", "install", *options, source], check=True, capture_output=True)
    where = "import roost.agent.launch as launch; print(launch.__file__)"
    found = subprocess.check_output([programs / "python", "-c", where], cwd=folder, text=True)
    assert found.startswith(str(folder / "venv"))
    return programs


def fleet(name):
    return {"nodes": [{"name": name, "resources": {"VCPU": 8, "DISK_GB": 100}}]}


@pytest.mark.long
@pytest.mark.parametrize("commit", RELEASES)
def test_a_released_agent_builds_moves_and_deletes(commit, rabbitmq, tmp_path):
    programs = install(commit, tmp_path)
    with Deployment(tmp_path, rabbitmq.new_url(), f"sqlite:///{tmp_path}/roost.sqlite") as cloud:

        def instance(*words):
            done = roost("instance", *words, "--wait", "-f", "json", env=cloud.env)
            assert done.returncode == 0, done.stderr
            shown = json.loads(done.stdout)
            return shown and (shown["state"], shown["node"], shown["resources"]["VCPU"])

        cloud.add("scheduler")
        cloud.add("conductor")
        cloud.add("agent", "old-1", fleet("A"), programs=programs)
        cloud.add("agent", "old-2", fleet("B"), programs=programs)
        cloud.add("agent", "new", fleet("C"))
        cloud.ready(nodes=3)

        assert instance("create", "web", "--vcpus", 2, "--disk", 10, "--force-node", "A") == ("active", "A", 2)
        assert instance("stop", "web") == ("stopped", "A", 2)
        assert instance("start", "web") == ("active", "A", 2)
        assert roost("instance", "reboot", "web", "--wait", env=cloud.env).returncode == 0
        refused = roost("instance", "log", "web", env=cloud.env)
        assert (refused.returncode, "cannot get the log of 'web' from A" in refused.stderr) == (1, True)
        assert instance("create", "job", "--vcpus", 1, "--env", "A=1") == ("active", "C", 1)  # A or B would ignore it
        assert instance("delete", "job") == []
        assert instance("migrate", "web", "--node", "B") == ("active", "B", 2)
        assert instance("migrate", "web", "--node", "C", "--live") == ("active", "C", 2)
        assert instance("migrate", "web", "--node", "A", "--live") == ("active", "A", 2)
        assert instance("resize", "web", "--vcpus", 4) == ("verify", "A", 4)
        assert instance("confirm", "web") == ("active", "A", 4)
        assert cloud.api.get("audit")["differences"] == []
        assert instance("delete", "web") == []

        assert [node["used"]["VCPU"] for node in cloud.api.get("nodes")] == [0, 0, 0]
        assert cloud.api.get("audit")["differences"] == []
        tracebacks = {name: count for name, daemon in cloud.daemons.items() if (count := daemon.log.count("Traceback"))}
        assert tracebacks == {"old-1": 1}
        assert "does not support RPC method get_log" in cloud.daemons["old-1"].log


@pytest.mark.long
@pytest.mark.parametrize("commit", RELEASES)
def test_after_a_restore_instances_follow_their_guests_on_released_agents(commit, rabbitmq, tmp_path):
    programs, url = install(commit, tmp_path), f"sqlite:///{tmp_path}/roost.sqlite"
    backup, machines = Backup(url, tmp_path / "dump"), Machines(tmp_path)
    with Deployment(tmp_path, rabbitmq.new_url(), url, {"DEFAULT": {"report_interval": 1}}) as cloud:

        def instance(*words):
            done = roost("instance", *words, "--wait", "-f", "json", env=cloud.env)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)

        def places():
            return {row["name"]: (row["state"], row["node"], row["claim"]) for row in cloud.api.get("instances")}

        cloud.add("scheduler")
        cloud.add("conductor")
        cloud.add("agent", "old-1", fleet("A"), programs=programs)
        cloud.add("agent", "old-2", fleet("B"), programs=programs)
        cloud.ready(nodes=2)
        shape = ("--vcpus", 2, "--disk", 10, "--force-node", "A")
        first = {name: instance("create", name, *shape)["claim"] for name in ("restarted", "moved")}
        backup.take()
        instance("stop", "restarted")
        instance("start", "restarted")
        moved = instance("migrate", "moved", "--node", "B")
        backup.restore()

        expected = {"restarted": ("active", "A", first["restarted"]), "moved": ("active", "B", moved["claim"])}
        wait_until(lambda: places() == expected and not cloud.api.get("audit")["differences"])
        for row in cloud.api.get("instances"):
            assert machines.problems(row, first[row["name"]]) == []

        # The agents have seen later orders than the restored records know, and must still take new ones.
        for name, disk in first.items():
            for operation, state in (("stop", "stopped"), ("start", "active")):
                row = instance(operation, name)
                assert (row["state"], machines.problems(row, disk)) == (state, [])
        assert places() == expected
        assert [node["used"]["VCPU"] for node in cloud.api.get("nodes")] == [2, 2]
        assert cloud.api.get("audit")["differences"] == []
        assert [name for name, daemon in cloud.daemons.items() if "Traceback" in daemon.log] == []
