"""What someone at a terminal meets: help, mistakes, narrow windows and long waits."""

import io
import subprocess
import sys
import threading
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import version

import pytest

from roost.cli.client.conductor import Api
from roost.cli.commands import build_parser
from roost.cli.main import main
from roost.common.errors import InvalidInput
from roost.testing import wait_until

FLEET = {"nodes": [{"name": "nfv", "resources": {"PCPU": 16, "MEMORY_MB": 8192}, "numa": {"cells": 2}}]}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_help_lists_every_command_and_is_what_no_command_gets(cli):
    shown = cli(None, "--help")
    listed = [line.split()[0] for line in shown.out.splitlines() if line.startswith("  ")]
    assert (shown.status, listed[:3]) == (0, ["demo", "up", "instance"])
    assert sorted(listed) == sorted(build_parser().children)
    assert cli(None) == (2, "", shown.out)
    assert cli(None, "node") == (2, "", cli(None, "help", "node").out)
    assert cli(None, "--version") == (0, f"roost {version('roost')}\n", "")


def test_help_loads_no_heavy_library():
    script = "import sys, roost.cli.commands as parser; parser.build_parser(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"msgspec", "numpy", "sqlalchemy", "oslo_config", "oslo_messaging", "eventlet", "falcon", "yaml"} & set(
        loaded
    )


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("instance create a --rma 4", "roost instance create: unknown flag '--rma'; did you mean --ram?"),
        ("instance create a --vcpu=4", "did you mean --vcpus?"),
        ("instance create a --f x", "did you mean --flavor or --force-node or --format?"),
        ("instance create a --kind lxc", "choose from vm, container, baremetal"),
        ("instance show a b", "unexpected argument 'b'"),
        ("drain cn-1", "unknown command 'drain'; did you mean node drain?"),
        ("node lsit", "roost node: unknown command 'lsit'; did you mean list?"),
        ("instance create a --disk 500M", "--disk must come to a whole number of GiB, and '500M' does not"),
        ("instance create a --vcpus 1 --zone=", "--zone cannot be empty"),
        ("audit --destroy=", "--destroy cannot be empty"),
        ("explain --vcpus 1 --force-node=", "--force-node cannot be empty"),
        ("flavor create a --vcpus 1 --resource vcpu=2", "VCPU is given twice, as 1 and as 2"),
        ("token list --config-file /dev/null", "no [database] connection in /dev/null: give a conductor's file"),
        ("--verison", "did you mean --version?"),
        ("token list --state-dir /nonexistent", "give the folder that `roost up --state-dir` was given"),
    ],
)
def test_a_mistake_is_named_with_what_was_meant(cli, line, complaint):
    ran = cli(None, *line.split())
    assert (ran.status, ran.out) == (2, "")
    assert complaint in ran.err


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8774", "http://", "http://127.0.0.1/\xe9", "http://a..b", "http://me:secret@127.0.0.1"]
)
def test_a_url_that_cannot_work_is_bad_input(url):
    with pytest.raises(InvalidInput, match=r"^ROOST_URL ") as caught:
        Api(url, "token")
    assert "secret" not in caught.value.message


def test_columns_line_up_after_wide_letters(cli, local_cloud):
    cloud = local_cloud()
    for name in ("日本語", "e\u0301"):
        cli(cloud, "flavor", "create", name, "--vcpus", 1)
    assert cli(cloud, "flavor", "list").out == "NAME    RESOURCES\ne\u0301       VCPU=1\n日本語  VCPU=1\n"


def test_a_conductor_that_has_stopped_comes_with_advice(cli, local_cloud):
    cloud = local_cloud()
    assert cli(cloud, "node", "list").status == 0
    cloud.stop("conductor")
    assert cli(None, "node", "list").err.endswith("`roost up` or roost-conductor is running\n")


@pytest.mark.parametrize("shell", ["bash", "zsh", "tcsh"])
def test_completion_knows_commands_and_flags(cli, shell):
    script = cli(None, "completion", shell).out
    assert "evacuate" in script
    assert "force-node" in script


def test_a_token_can_be_made_from_the_folder_of_a_cloud(cli, local_cloud):
    cloud = local_cloud(FLEET)
    token = cli(None, "token", "create", "ann", "--state-dir", cloud.folder).out.strip()
    assert Api(cloud.url, token).get("instances") == []


@pytest.mark.parametrize("columns", [70, 110])
def test_a_table_folds_to_the_terminal_and_loses_nothing(cli, local_cloud, monkeypatch, columns):
    cloud = local_cloud(FLEET)
    cloud.build("pinned", {"PCPU": 4, "MEMORY_MB": 512})
    cloud.build("huge", {"PCPU": 400, "MEMORY_MB": 512})
    monkeypatch.setenv("COLUMNS", str(columns))
    piped = cli(cloud, "instance", "list").out
    with redirect_stdout(Terminal()) as terminal:
        main(["instance", "list"])

    assert len(piped.splitlines()) == 3
    assert " 0-3" in piped
    assert max(map(len, terminal.getvalue().splitlines())) <= columns < max(map(len, piped.splitlines()))
    assert terminal.getvalue().split() == piped.split()


@pytest.mark.long
def test_a_wait_says_whom_it_waits_for_and_ends_when_the_agent_is_back(cli, local_cloud):
    cloud = local_cloud(FLEET)
    cli(cloud, "node", "list")
    cloud.stop("agent")
    statuses = []
    words = "instance create web --resource PCPU=1 --ram 512 --count 2 --wait".split()
    command = threading.Thread(target=lambda: statuses.append(main(words)), daemon=True)
    with redirect_stderr(Terminal()) as terminal:
        command.start()
        wait_until(lambda: "is waiting for the agent of nfv; `roost node show nfv`" in terminal.getvalue())
        cloud.start_agent(FLEET)
        command.join(60)

    assert statuses == [0]
    assert "0 of 2 done; web-" in terminal.getvalue()
    assert terminal.getvalue().endswith("\r\x1b[K")
