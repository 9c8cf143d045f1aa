"""docs/how-to/upgrade.md, followed on a controller and a node that run the last release, installed from its commit."""

import re
import shlex
import signal
from pathlib import Path

import pytest

from roost.testing import wait_until
from roost.testing.cloud import write_config
from tests.docs import pages
from tests.docs.reader import Reader
from tests.docs.servers import FreshPostgreSQL, ServerShell
from tests.released.test_old_agent import install
from tests.rig.checkout import borrowing_venv, copy_checkout
from tests.rig.deployment import Daemon
from tests.rig.ports import free_port
from tests.rig.queues import queues_of
from tests.system.machines import Machines

PAGE = "docs/how-to/upgrade.md"
PIP_OFFLINE = "--ignore-installed --no-deps --no-build-isolation --no-index"


class Machine(ServerShell):
    """It has the old release where docs/deployment.md puts it, and a clone of this one."""

    def __init__(self, root, broker, database, release):
        super().__init__(root, broker, database)
        self.running, self.stopped = {}, []
        self.stand_in("systemctl", '[ "$*" = daemon-reload ]')
        copy_checkout(self.folder)
        self.run("mkdir -p /opt /usr/local/bin /etc/roost /etc/systemd/system")
        self.run("ln -s /opt/roost/bin/roost /usr/local/bin/roost")
        (root / "opt/roost").symlink_to(release / "venv")
        for unit in release.glob("source/etc/*.service"):
            self.write(f"/etc/systemd/system/{unit.name}", unit.read_text())

    def systemctl(self, verb, *units):
        for unit in units:
            if verb == "stop":
                self.stopped.append(self.running.pop(unit))
                assert self.stopped[-1].stop() == 0
            else:
                assert verb == "start"
                [line] = re.findall(
                    "(?m)^ExecStart=(.*)", (self.root / f"etc/systemd/system/{unit}.service").read_text()
                )
                self.running[unit] = Daemon(shlex.split(self.rooted(line)), self.root / f"{unit}.log").start()
        for unit in units if verb == "start" else ():
            self.running[unit].expect()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for daemon in self.running.values():
            daemon.stop(signal.SIGKILL)


def python3(*words):
    """The new venv borrows this one's libraries, so its pip fetches nothing."""
    assert words[:2] == ("-m", "venv")
    pip = borrowing_venv(Path(words[2])) / "pip"
    pip.write_text(f'#!/bin/sh\nexec {pip.parent}/python -m pip "$@" {PIP_OFFLINE} --root-user-action=ignore\n')
    pip.chmod(0o755)


def confined(broker, url, release):
    """The URL of a user for the agent `cn-old`, with the permissions that the old release's manual gives."""
    for line in re.findall(r"(?m)^rabbitmqctl (.*)", (release / "source/docs/security.md").read_text()):
        broker.control(*shlex.split(line.replace("-p roost", f"-p {url.rpartition('/')[2]}").replace("cn1", "cn-old")))
    return url.replace("guest:guest", "cn-old:PASSWORD")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_cloud_of_the_last_release_is_upgraded_and_taken_back_while_its_guests_run(rabbitmq, tmp_path):
    install(re.search(r"with release (\w+)", pages.text(PAGE))[1], tmp_path)
    url, port = rabbitmq.new_url(), free_port()
    with (
        FreshPostgreSQL() as database,
        Machine(tmp_path / "controller", rabbitmq, database, tmp_path) as controller,
        Machine(tmp_path / "node", rabbitmq, database, tmp_path) as node,
        Reader("upgrade", controller, python3=python3, systemctl=lambda *words: page.shell.systemctl(*words)) as page,
    ):
        controller.run("createuser --pwprompt roost && createdb --owner roost roost")
        settings = {
            "DEFAULT": {"transport_url": url},
            "database": {"connection": f"postgresql://roost:PASSWORD@127.0.0.1:{database.port}/roost"},
            "conductor": {"bind": f"127.0.0.1:{port}"},
            "scheduler": {"bind": "127.0.0.1:0"},
        }
        write_config(controller.root / "etc/roost/roost.conf", settings)
        own = {"host": "cn-old", "transport_url": confined(rabbitmq, url, tmp_path), "state_path": node.root / "state"}
        fleet = node.write("fleet.yaml", "nodes: [{name: A, resources: {VCPU: 8}}]")
        write_config(node.root / "etc/roost/agent.conf", {"DEFAULT": own, "agent": {"fleet": fleet}})
        controller.run(f"""
            roost db sync --config-file /etc/roost/roost.conf
            export ROOST_TOKEN=$(roost token create admin --role admin --config-file /etc/roost/roost.conf)
            export ROOST_URL=http://127.0.0.1:{port}
        """)
        controller.systemctl("start", "roost-scheduler", "roost-conductor")
        node.systemctl("start", "roost-agent")

        def build(name, flags=""):
            wait_until(lambda: re.search(r"A +up", controller.run("roost node list")))
            return controller.attempt(f"roost instance create {name} --vcpus 1 {flags} --wait")[0] == 0

        def quorum_queues():
            return {name for name, queue in queues_of(rabbitmq, url).items() if queue.kind == "quorum"}

        assert build("before")
        page.through("systemctl stop")
        backups = Reader("restore", controller)
        backups.run(backups.take("pg_dump"))
        page.through("systemctl start")
        assert build("between")
        queues = quorum_queues()

        (node.root / "opt/roost-2").symlink_to(controller.root / "opt/roost-2")
        page.shell = node
        page.through("systemctl start")
        page.shell = controller
        assert build("after", "--env NEEDS=the-new-agent")
        assert "roost-agent.cn-old" in quorum_queues() <= queues
        page.through("audit")

        node.systemctl("stop", "roost-agent")
        node.run(next(step.command for step in pages.steps(PAGE) if step.command.startswith("rm ")))
        node.systemctl("start", "roost-agent")
        assert build("on-the-old-agent")
        page.through("systemctl start")
        assert build("back")
        listed = controller.run("roost instance list").splitlines()[1:]
        assert [line.split()[:2] for line in listed] == [["back", "active"], ["before", "active"]]
        assert [guest.running for [guest] in Machines(node.root).guests().values()] == [True] * 5
        for daemon in (*controller.stopped, *node.stopped):
            assert not re.search("Traceback|ACCESS_REFUSED", daemon.log)
