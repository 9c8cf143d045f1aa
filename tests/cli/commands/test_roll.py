"""`roost node roll`, with a command that notes each node and what Roost shows of the fleet meanwhile."""

import os
import subprocess
import threading
import uuid

import psutil
import pytest

from roost.cli.roll import lease as roll_lease
from roost.common.context import Context
from roost.conductor.actions import rolls
from roost.testing.cloud import wait_until
from tests.conductor.workflows.clouds import QUICK
from tests.rig.deployment import BIN

pytestmark = pytest.mark.long

NOTE = 'echo "$1" >> "$0/log"; while [ -e "$0/pause-$1" ]; do sleep 0.02; done; [ ! -e "$0/fail-$1" ]'


def node(name):
    return {"nodes": [{"name": name, "resources": {"VCPU": 4}, "aggregates": ["rack"]}]}


@pytest.fixture
def cloud(local_cloud):
    cloud = local_cloud(None, QUICK)
    for name in "ABC":
        cloud.start_agent(node(name), name)
    for name in "AB":
        cloud.build(name.lower(), {"VCPU": 3}, force=[name])
    return cloud


@pytest.fixture
def roll(cloud, cli, tmp_path):
    return lambda *flags: cli(
        cloud, "node", "roll", "--aggregate", "rack", *flags, "--", "sh", "-c", NOTE, tmp_path, "{node}"
    )


def log(tmp_path):
    return (tmp_path / "log").read_text().split() if (tmp_path / "log").exists() else []


def states(cloud):
    return [node.state for node in sorted(cloud.scheduler.get_nodes(Context()), key=lambda node: node.name)]


def meanwhile(tmp_path, name, action):
    """Run `action` while the command for a node runs. Returns a list that gets its result."""
    results, pause = [], tmp_path / f"pause-{name}"
    pause.touch()

    def run():
        try:
            wait_until(lambda: name in log(tmp_path))
            results.append(action())
        finally:
            pause.unlink()

    threading.Thread(target=run, daemon=True).start()
    return results


def test_a_wave_is_only_as_large_as_fits(cloud, roll, tmp_path):
    seen = meanwhile(tmp_path, "A", lambda: (states(cloud), cloud.used("A")))
    assert roll("--max-unavailable", 3).status == 0
    assert (seen, log(tmp_path)) == ([(["disabled", "up", "up"], {})], ["A", "B", "C"])
    assert states(cloud) == ["up"] * 3 and {cloud.instance(name).state for name in "ab"} == {"active"}


def test_nodes_go_together_where_there_is_room(cloud, roll, tmp_path):
    cloud.delete("b")
    seen = meanwhile(tmp_path, "A", lambda: states(cloud))
    assert (roll("--max-unavailable", 2).status, seen) == (0, [["disabled", "disabled", "up"]])


def test_it_stops_at_a_failed_command_and_goes_on_from_there(cloud, roll, tmp_path):
    (tmp_path / "fail-B").touch()
    ran = roll()
    assert (ran.status, states(cloud)) == (1, ["up", "disabled", "up"]) and "for B ended with status 1" in ran.err
    (tmp_path / "fail-B").unlink()
    assert "going on with the roll" in roll().err
    assert (log(tmp_path), states(cloud)) == (["A", "B", "B", "C"], ["up"] * 3)
    assert roll().status == 0 and log(tmp_path)[4:] == ["A", "B", "C"]


def test_nodes_that_are_off_count_as_unavailable_also_when_it_goes_on(cloud, roll, tmp_path):
    (tmp_path / "fail-A").touch()
    roll()
    cloud.conductor.fence_node(Context(), "B")
    assert ("B is fenced; mend that" in roll().err, log(tmp_path)) == (True, ["A"])


def test_a_roll_that_has_disabled_no_node_does_not_say_that_one_stays_so(cloud, roll):
    cloud.conductor.fence_node(Context(), "C")
    ran = roll()
    assert (ran.status, states(cloud)) == (1, ["up", "up", "fenced"])
    assert ran.err.endswith("or raise --max-unavailable. Run it again to go on\n")


def test_it_stops_when_a_node_does_not_come_back(cloud, roll, tmp_path):
    meanwhile(tmp_path, "A", lambda: cloud.stop("A"))
    assert "A did not come back within 0.1 s" in roll("--timeout", "0.1s").err
    cloud.start_agent(node("A"), "A")
    assert (roll().status, log(tmp_path), states(cloud)) == (0, ["A", "B", "C"], ["up"] * 3)


def test_a_node_that_was_to_reboot_is_not_back_while_its_old_agent_answers(roll, tmp_path):
    assert "A did not reboot" in roll("--reboots", "--timeout", "0.1s").err
    assert (roll().status, log(tmp_path)) == (0, ["A", "A", "B", "C"])


def test_a_command_that_hangs_is_ended(roll, tmp_path):
    (tmp_path / "pause-A").touch()
    assert "for A did not end within 0.1 s" in roll("--command-timeout", "0.1s").err


def test_sigterm_ends_the_command_and_frees_the_roll(cloud, roll, tmp_path):
    (tmp_path / "pause-A").touch()
    words = [BIN / "roost", "node", "roll", "--aggregate", "rack", "--", "sh", "-c", NOTE, tmp_path, "{node}"]
    with subprocess.Popen(words, env=os.environ | cloud.env, stderr=subprocess.PIPE, text=True) as first:
        wait_until(lambda: log(tmp_path))
        [command] = psutil.Process(first.pid).children()
        first.terminate()
        assert "it was interrupted" in first.communicate()[1] and not command.is_running()
    (tmp_path / "pause-A").unlink()
    assert "is at work" not in roll().err


def test_a_node_that_is_disabled_meanwhile_stays_so(cloud, roll, tmp_path):
    meanwhile(tmp_path, "C", lambda: cloud.scheduler.disable_node(Context(), "C", "bad DIMM"))
    assert (roll().status, states(cloud)) == (0, ["up", "up", "disabled"])


def test_a_node_that_another_roll_has_is_left_alone(cloud, cli, roll, tmp_path):
    cli(cloud, "aggregate", "create", "row")
    cli(cloud, "aggregate", "add", "row", "C")
    assert cli(cloud, "node", "roll", "--aggregate", "row", "--", "false").status == 1
    assert ("C is disabled: rolling maintenance of row" in roll().err, log(tmp_path)) == (True, [])


def test_a_node_that_was_disabled_stays_so(cloud, roll):
    cloud.delete("b")
    cloud.scheduler.disable_node(Context(), "C", "bad fan")
    assert roll().status == 0 and cloud.scheduler.get_node(Context(), "C").disabled == "bad fan"


def test_no_command_runs_on_a_node_that_cannot_be_emptied(cloud, roll, tmp_path):
    cloud.conductor.mark_instance(Context(), "a", immovable=True)
    ran = roll()
    assert (ran.status, log(tmp_path), states(cloud)) == (1, ["B", "C"], ["up"] * 3) and "a cannot leave A" in ran.err


def test_one_run_at_a_time_has_a_roll_until_it_dies(cloud, roll, monkeypatch):
    cloud.conductor.take_roll(Context(), "rack", str(uuid.uuid4()))
    monkeypatch.setattr(roll_lease, "LEASE_S", -1)
    assert "another `roost node roll` is at work" in roll().err
    monkeypatch.setattr(roll_lease, "LEASE_S", 15)
    monkeypatch.setattr(rolls, "LEASE_S", 0)
    assert roll().status == 0


@pytest.mark.parametrize(("words", "message"), [([], "give the command"), (["--", "ssh {node} reboot"], "no program")])
def test_a_bad_command_is_refused_before_any_node_is_drained(cloud, cli, words, message):
    ran = cli(cloud, "node", "roll", "--aggregate", "rack", *words)
    assert (ran.status, states(cloud)) == (2, ["up"] * 3) and message in ran.err
