"""The units and alert rules in etc/, checked by the programs that read them."""

import re
import shutil
import subprocess
import urllib.request

import pytest

from roost.common.instances import Flavor
from tests.rig.deployment import BIN
from tests.rig.needs import ROOT, need

PODMAN_DROP_IN = ROOT / "etc/roost-agent-podman.conf"
MAKE_A_MOUNT_NAMESPACE = re.compile(r"Private\w+|Protect(?!Clock|Hostname)\w+|\w+Paths")


def run(program, *arguments):
    done = subprocess.run([need(shutil.which(program), program), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("daemon", ["scheduler", "conductor", "agent"])
def test_a_unit_is_valid(daemon, tmp_path):
    unit = tmp_path / f"roost-{daemon}.service"
    unit.write_text((ROOT / "etc" / unit.name).read_text().replace("/opt/roost/bin", str(BIN)))
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == (0, "")


def test_systemd_accepts_the_drop_in_for_podman(tmp_path):
    unit, drop_in = tmp_path / "roost-agent.service", tmp_path / "roost-agent.service.d/podman.conf"
    unit.write_text((ROOT / "etc" / unit.name).read_text().replace("/opt/roost/bin", str(BIN)))
    drop_in.parent.mkdir()

    def complaints(text):
        drop_in.write_text(text)
        return run("systemd-analyze", "verify", "--recursive-errors=no", unit)[1]

    assert "Misspelt" in complaints("[Service]\nMisspelt=yes"), "systemd does not read the drop-in"
    assert complaints(PODMAN_DROP_IN.read_text()) == ""


def test_the_drop_in_for_podman_leaves_the_agent_in_the_mount_namespace_of_the_machine():
    text = (ROOT / "etc/roost-agent.service").read_text() + PODMAN_DROP_IN.read_text()
    settings = dict(re.findall(r"(?m)^(\w+)=(.*)", text))
    assert {value for key, value in settings.items() if MAKE_A_MOUNT_NAMESPACE.fullmatch(key)} == {"no"}


@pytest.mark.parametrize("daemon", ["scheduler", "conductor"])
def test_a_unit_is_sandboxed(daemon):
    unit = ROOT / f"etc/roost-{daemon}.service"
    status, report = run("systemd-analyze", "security", "--offline=true", "--threshold=25", unit)
    assert status == 0, report


def test_the_alert_rules_are_valid_and_use_metrics_that_exist(local_cloud):
    rules = ROOT / "etc/alerts.yml"
    status, report = run("promtool", "check", "rules", rules)
    assert status == 0, report
    cloud = local_cloud({"nodes": [{"name": "A", "resources": {"VCPU": 1}}]})
    cloud.build("too-big", {"VCPU": 2})
    cloud.scheduler.update_flavors([Flavor("small", {"VCPU": 1})])
    served = set()
    for url in (cloud.view_url, cloud.url):
        with urllib.request.urlopen(f"{url}/metrics") as answer:
            served |= set(re.findall(r"^roost_\w+", answer.read().decode(), re.MULTILINE))
    assert set(re.findall(r"roost_\w+", rules.read_text())) <= served
