"""The file of fence devices, and the agents that it names."""

import pytest

from roost.common.errors import Conflict, InvalidInput
from roost.conductor.recovery.device_file import read_devices
from roost.conductor.recovery.fence_agents import FenceAgents
from tests.conductor.recovery.devices import PASSWORD, bmc, device_file, script, scripted_devices


def agents(path, timeout_s=60):
    return FenceAgents(read_devices(str(path)), timeout_s)


@pytest.mark.long
def test_a_real_agent_powers_off_a_bmc_with_no_password_on_any_command_line(tmp_path):
    with bmc(tmp_path) as options:
        wrong = {"password": "wrong one", "power_wait": 1}
        power = agents(
            device_file(tmp_path, options, {"A": {}, "B": wrong, "C": {**wrong, "passwrd": "hunter2", "power_wait": 0}})
        )
        for name in "BC":
            with pytest.raises(Conflict, match="fence_ipmilan cannot power it off") as failure:
                power.power_off(name)
            assert "wrong one" not in failure.value.message and "hunter2" not in failure.value.message
        assert power.is_on("A")
        power.power_off("A")
        assert not power.is_on("A") and (tmp_path / "off").exists()
    arguments = (tmp_path / "arguments").read_text()
    assert "chassis power off" in arguments and PASSWORD not in arguments


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exit 0", "says that the node is still on"),
        ('grep -q action=status && { echo "usage: bad flag"; exit 2; }; exit 0', "cannot read the power: bad flag"),
        ("grep -q action=off && sleep 600; exit 0", "did not finish within 1 s"),
        ("cat; exit 1", r"password=\*\*\*"),
    ],
)
def test_only_a_clear_off_counts(tmp_path, text, message):
    path = scripted_devices(tmp_path, ["A"])
    script(tmp_path / "fence_file", f"#!/bin/sh\n{text}\n")
    with pytest.raises(Conflict, match=message):
        agents(path, 1 if "sleep" in text else 60).power_off("A")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes:\n  A: {agent: sh, password: 1234}", "password must be one line of text"),
        ("nodes:\n  A: {agent: sh, password: ab,12cd34}", "put each password"),
        ("nodes:\n  A:\n    agent: sh\n    password: *12cd34", "line 4: not valid YAML"),
        ('nodes:\n  A: {agent: sh, ip: "x\\naction=on"}', "ip must be one line"),
        ("nodes:\n  A: {agent: sh, action: reboot}", "leave the action to Roost"),
        ("nodes:\n  A: {agent: fence_nothing}", "there is no program 'fence_nothing'"),
        ("defaults: {agent: sh, ip: bmc}\nnodes: {A: , B: }", "'B' has the same device as 'A'"),
        ('defaults: {agent: sh, ip: bmc}\nnodes: {A: {password: "1234"}, B: }', "has the same device"),
        ("nodes:\n  A: {agent: sh}\n  password:12cd34:", "a colon in its name"),
        ("nodes:\n  A:\n\tagent: sh", "indented with a tab"),
        ("A: {agent: sh}", "must be a map with `nodes`"),
    ],
)
def test_a_fault_in_the_file_is_named_and_no_password_is(tmp_path, text, message):
    (path := tmp_path / "fence.yaml").write_text(text)
    with pytest.raises(InvalidInput, match=message) as failure:
        read_devices(str(path))
    assert not any(secret in failure.value.message.replace(str(path), "") for secret in ("1234", "12cd34"))
