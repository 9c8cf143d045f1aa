"""The units and alert rules in etc/, checked by the programs that read them."""

import re
import shutil
import subprocess
import urllib.request

import pytest

from tests.rig.deployment import BIN
from tests.rig.needs import ROOT, need


def run(program, *arguments):
    done = subprocess.run([need(shutil.which(program), program), *arguments], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("daemon", ["scheduler", "conductor", "agent"])
def test_a_unit_is_valid(daemon, tmp_path):
    unit = tmp_path / f"roost-{daemon}.service"
    unit.write_text((ROOT / "etc" / unit.name).read_text().replace("/opt/roost/bin", str(BIN)))
    assert run("systemd-analyze", "verify", "--recursive-errors=no", unit) == (0, "")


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
    with urllib.request.urlopen(f"{cloud.services['scheduler'].http.url}/metrics") as answer:
        served = set(re.findall(r"^roost_\w+", answer.read().decode(), re.MULTILINE))
    assert set(re.findall(r"roost_\w+", rules.read_text())) <= served
