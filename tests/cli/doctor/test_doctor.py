"""`roost doctor` with one thing broken at a time. tests/system has it with real servers that go away."""

import sys

import pytest

from tests.rig.ports import free_port

FLEET = {"nodes": [{"name": "A", "resources": {"VCPU": 8}}]}
CONTROLLER = "[database]\nconnection = sqlite:///{folder}/db\n"


def failures(ran):
    return {each["check"]: each["detail"] for each in ran.json if each["result"] == "failed"}


@pytest.mark.parametrize(
    ("text", "check", "detail"),
    [
        (CONTROLLER, "database", "there is no"),
        (CONTROLLER + "[conductor]\nbind = 8774", "configuration", "[conductor] bind must be HOST:PORT"),
        (CONTROLLER + "[api]\ntls_cert_file = {folder}/absent.pem", "configuration", "absent.pem"),
        (CONTROLLER + "[filter_scheduler]\nenabled_filters = Nope", "configuration", "'Nope'"),
        ("[database]\nconnection = what", "database", "must be a URL"),
        ("[database]\nconnection = postgresql://roost:secret@127.0.0.1:{port}/roost", "database", "refused"),
        ("[scheduler]\nbind = 127.0.0.1:8778", "database", "must be a URL"),
        ("[database]\nconnection = sqlite:///{folder}/empty", "schema", "has no schema"),
        ("transport_url = what", "broker", "must be like rabbit://"),
        ("transport_url = rabbit://roost:secret@127.0.0.1:{port}/", "broker", "refused"),
        ("[agent]\ndriver = libvrt", "configuration", "did you mean libvirt?"),
        ("[agent]\nfleet = absent.yaml", "configuration", "absent.yaml"),
    ],
)
def test_a_fault_is_named_with_advice_and_nothing_is_changed(cli, tmp_path, text, check, detail):
    path = tmp_path / "roost.conf"
    head = f"[DEFAULT]\nstate_path = {tmp_path}/state\ntransport_url = fake:/\n"
    path.write_text(head + text.format(folder=tmp_path, port=free_port()))
    (tmp_path / "empty").touch()
    ran = cli(None, "doctor", "--config-file", path, "-f", "json")

    assert (ran.status, ran.err) == (1, "")
    assert detail in failures(ran)[check]
    assert all(each["advice"] for each in ran.json if each["result"] != "ok")
    assert "secret" not in ran.out
    assert sorted(each.name for each in tmp_path.iterdir()) == ["empty", "roost.conf"]


def test_use_journal_needs_its_extra(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "systemd.journal", None)
    assert doctor()["configuration"]["result"] == "ok"
    found = doctor({"DEFAULT": {"use_journal": True}})["configuration"]
    assert found["result"] == "failed"
    assert "[journal] extra" in found["detail"]


def test_through_the_api_it_names_the_part_that_is_away(local_cloud, cli):
    cloud = local_cloud()
    assert failures(cli(cloud, "doctor", "-f", "json")) == {"agents": "no agent has registered a node"}
    cloud.start_agent(FLEET)
    assert (ran := cli(cloud, "doctor")).status == 0
    assert "1 node up" in ran.out
    for part in ("scheduler", "conductor"):
        cloud.stop(part)
        assert list(failures(cli(None, "doctor", "-f", "json"))) == [part]


@pytest.mark.long
def test_under_nova_a_missing_conductor_is_no_failure(rabbitmq, cli, tmp_path):
    path, nova = tmp_path / "roost.conf", tmp_path / "nova.conf"
    nova.write_text("[api_database]\nconnection = sqlite://")
    path.write_text(f"[DEFAULT]\ntransport_url = {rabbitmq.new_url()}\n[nova]\nconfig_file = {nova}")
    results = {each["check"]: each["result"] for each in cli(None, "doctor", "--config-file", path, "-f", "json").json}
    assert (results["conductor"], results["scheduler"]) == ("warning", "failed")
