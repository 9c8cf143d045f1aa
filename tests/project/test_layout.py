"""Rules about the repository itself."""

import ast
import subprocess

import pytest

from tests.rig.deployment import BIN
from tests.rig.needs import ROOT

MAY_IMPORT = {
    "common": {"common"},
    "sched": {"common", "sched"},
    "agent": {"common", "agent"},
    "conductor": {"common", "conductor"},
    "cli": {"common", "sched", "agent", "conductor", "cli"},
}


def imports_of(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_the_daemons_import_neither_each_other_nor_nova(folder):
    imported = [name.split(".") for name in imports_of(folder)]
    assert {parts[1] for parts in imported if parts[0] == "roost"} == MAY_IMPORT[folder]
    assert not {parts[0] for parts in imported} & {"nova", "placement"}


def test_the_sample_configuration_is_current(tmp_path):
    fresh = tmp_path / "sample"
    command = [BIN / "oslo-config-generator", "--config-file", "etc/sample-config.ini", "--output-file", fresh]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    assert (ROOT / "etc/roost.conf.sample").read_text().endswith(fresh.read_text()), "run `make sample-config`"
