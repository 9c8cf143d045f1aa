"""The README's cloud, started by its own line, and the shell lines of other pages that build on it."""

import json
import re
import subprocess
import sys

import pytest

from roost.testing import wait_until
from tests.docs import pages
from tests.docs.shell import Shell
from tests.rig.needs import ROOT
from tests.rig.servers import end


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """The README's second shell, in a clone that `make demo` has installed."""
    shell = Shell(tmp_path_factory.mktemp("machine"))
    shell.env["HOME"] = str(shell.folder)
    (shell.folder / ".venv").symlink_to(sys.prefix)
    (shell.folder / "etc").symlink_to(ROOT / "etc")
    line, log = pages.block_with("README.md", "roost up"), shell.root / "log"
    with log.open("w") as stream:
        up = subprocess.Popen(["bash", "-c", f"exec {line}"], cwd=shell.folder, env=shell.env, stderr=stream)
    try:
        wait_until(lambda: "roost is ready" in log.read_text() or up.poll() is not None)
        shell.run(re.search(r"In a second shell, run `(.*?)`", pages.text("README.md"))[1])
        yield shell
    finally:
        end(up)
    assert up.returncode == 0, log.read_text()


def test_a_build_is_logged_as_the_manual_shows(shell):
    request = json.loads(shell.run("roost instance create web --vcpus 40 --wait -f json"))["request_id"]
    shown = pages.sample_log("journalctl")

    def story():
        return [pages.brief(line) for line in (shell.root / "log").read_text().splitlines() if request in line]

    wait_until(lambda: len(story()) >= len(shown))
    assert sorted(story()) == sorted(shown)


@pytest.mark.long
def test_a_second_token_works(shell):
    token = shell.run(pages.block_with("docs/commands.md", "token create")).strip()
    assert shell.run(f"ROOST_TOKEN={token} roost instance list -f json") == "[]\n"


@pytest.mark.long
def test_the_cloud_can_be_exported_and_replayed(shell):
    shell.run("roost instance create db --vcpus 2 --wait")
    shell.write("/etc/roost/roost.conf", pages.block_with("docs/deployment.md", "[database]", "ini"))
    rows = [line.split() for line in shell.run(pages.block_with("docs/simulate.md", "export")).splitlines()[1:]]
    assert [(name, refused) for name, _, refused in rows] == [("(baseline)", "0"), ("pack.conf", "0")]
    assert (shell.folder / "plot.png").read_bytes().startswith(b"\x89PNG")
