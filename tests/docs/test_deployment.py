"""docs/deployment.md, followed step by step on private servers, with a folder in place of `/`.

systemd's programs work on that folder. The test starts the units that they enable, but with no sandbox or user.
"""

import json
import re
import shlex
import shutil
import signal
from functools import partial

import pytest

from roost.testing import wait_until
from tests.docs import pages
from tests.docs.servers import FreshPostgreSQL, ServerShell
from tests.docs.shell import Shell
from tests.host.installation import STEPS
from tests.rig import servers
from tests.rig.checkout import copy_checkout
from tests.rig.deployment import Daemon
from tests.rig.needs import need
from tests.rig.ports import free_port

PAGE = "docs/deployment.md"

step = partial(pages.block_with, PAGE)


def program(name):
    return need(shutil.which(name), name)


class Machine(ServerShell):
    """Controller, node, broker and database server in one."""

    def __init__(self, root, broker, database):
        super().__init__(root, broker, database)
        self.env["OS_DEFAULT__STATE_PATH"] = str(root / "var/lib/roost")
        self.daemons = {}
        self._ours = {
            "broker.example.org:5672": f"127.0.0.1:{broker.port}",
            "db.example.org": f"127.0.0.1:{database.port}",
            "0.0.0.0": "127.0.0.1",
            ":8774": f":{free_port()}",
            ":8778": f":{free_port()}",
            "driver = libvirt": "driver = simulated",
        }
        for folder in ("usr/local/bin", "etc/systemd/system"):
            (root / folder).mkdir(parents=True)
        self.stand_in("systemd-sysusers", f"exec {program('systemd-sysusers')} --root={root}")
        systemctl = f"{program('systemctl')} --root={root}"
        self.stand_in("systemctl", f'[ "$2" = --now ] && shift 2 && exec {systemctl} enable "$@"')

    def localised(self, text):
        return re.sub("|".join(map(re.escape, self._ours)), lambda match: self._ours[match[0]], text)

    def follow(self, block):
        """Line by line, starting each unit once it is enabled."""
        printed = ""
        for line in self.localised(block).splitlines():
            printed += self.run(line)
            enabled = {link.name for link in self.root.glob("etc/systemd/system/*.wants/*")}
            for daemon in [self._start(unit) for unit in enabled - self.daemons.keys()]:
                daemon.expect("READY=1")
        return printed

    def logged(self, words):
        lines = [line for daemon in self.daemons.values() for line in daemon.log.splitlines()]
        return [pages.brief(line) for line in lines if words in line]

    def _start(self, unit):
        settings = dict(re.findall(r"(?m)^(\w+)=(.*)", (self.root / "etc/systemd/system" / unit).read_text()))
        assert settings["User"] in re.findall(r"(?m)^[^:]+", (self.root / "etc/passwd").read_text())
        command = shlex.split(self.rooted(settings["ExecStart"]))
        self.daemons[unit] = Daemon(command, self.root / f"{unit}.log", self.env)
        return self.daemons[unit].start()


@pytest.mark.long
@pytest.mark.servers
@pytest.mark.timeout(900)
def test_the_steps_lead_to_a_cloud_that_builds_and_logs_as_the_manual_shows(tmp_path):
    with servers.RabbitMQ() as broker, FreshPostgreSQL() as database:
        machine = Machine(tmp_path, broker, database)
        copy_checkout(machine.folder)
        controller, node = map(machine.localised, pages.blocks(PAGE, "ini"))
        try:
            machine.follow(step("pip install"))
            machine.follow(step("add_vhost"))
            (tmp_path / "etc/roost/roost.conf").write_text(controller)
            machine.follow(step("db sync"))
            machine.follow(pages.block_with("docs/security.md", "add_user"))
            (tmp_path / "etc/roost/agent.conf").write_text(node)
            assert re.search(r"driver +ok", machine.follow(step("--now roost-agent")))
            assert re.search(r"agents +ok +1 node up\n.*\ncn1 +up", machine.follow(step("node list")))

            built = json.loads(machine.run("roost instance create web --vcpus 1 --wait -f json"))
            story = pages.sample_log("journalctl")
            wait_until(lambda: len(machine.logged(built["request_id"])) >= len(story))
            assert sorted(machine.logged(built["request_id"])) == sorted(story)

            database.stop()
            wait_until(lambda: len(machine.logged("database the database is unavailable")) == 2)
            database.start()
            wait_until(lambda: len(machine.logged("database the database is available")) == 2)
            assert machine.logged("database the database is") == pages.sample_log("failures=") * 2
        finally:
            for daemon in machine.daemons.values():
                daemon.stop(signal.SIGKILL)


@pytest.mark.long
@pytest.mark.servers
def test_the_steps_for_mariadb_lead_to_a_schema(tmp_path):
    shell = Shell(tmp_path)
    with servers.MariaDB() as database:
        client, shell.env["SOCKET"] = "mariadb --no-defaults --socket=$SOCKET", str(database.folder / "socket")
        shell.run(f"{client} -e \"DROP USER roost@'127.0.0.1'\"")
        shell.run(step("mariadb -e").replace("mariadb", client))
        text = step("[database]", "ini").replace("postgresql://", "mariadb://")
        shell.write("/etc/roost/roost.conf", text.replace("db.example.org", f"127.0.0.1:{database.port}"))
        assert "the database has schema" in shell.run(step("db sync").splitlines()[0])


def test_the_real_host_follows_every_step_but_that_for_mariadb():
    assert sorted([*STEPS.values(), step("mariadb -e")]) == sorted(pages.blocks(PAGE, "sh"))
