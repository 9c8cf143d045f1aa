"""docs/deployment.md, followed step by step on private servers, with a folder in place of `/`.

systemd's programs work on that folder. The test starts the units that they enable, but with no sandbox or user.
"""

import json
import re
import shlex
import shutil
import signal
import subprocess
from functools import partial

import pytest

from roost.testing import wait_until
from tests.docs import pages
from tests.docs.shell import Shell
from tests.rig import servers
from tests.rig.checkout import copy_checkout
from tests.rig.deployment import BIN, Daemon
from tests.rig.needs import ROOT, need

PAGE = "docs/deployment.md"
MAKE_A_MOUNT_NAMESPACE = re.compile(r"Private\w+|Protect(?!Clock|Hostname)\w+|\w+Paths")

step = partial(pages.block_with, PAGE)


def program(name):
    return need(shutil.which(name), name)


class Machine(Shell):
    """Controller, node, broker and database server in one."""

    def __init__(self, root, broker, database):
        super().__init__(root)
        folders = [root / "stand-ins", root / "usr/local/bin", broker.BIN, database.bin, self.env["PATH"]]
        self.env |= {name: value for name, value in broker.env.items() if name.startswith(("RABBITMQ_", "ERL_"))}
        self.env |= {"PGHOST": "127.0.0.1", "PGPORT": str(database.port), "PGUSER": "postgres"}
        self.env |= {"PATH": ":".join(map(str, folders)), "OS_DEFAULT__STATE_PATH": str(root / "var/lib/roost")}
        self.daemons = {}
        self._ours = {
            "broker.example.org:5672": f"127.0.0.1:{broker.port}",
            "db.example.org": f"127.0.0.1:{database.port}",
            "0.0.0.0": "127.0.0.1",
            ":8774": f":{servers.free_port()}",
            ":8778": f":{servers.free_port()}",
            "driver = libvirt": "driver = simulated",
        }
        for folder in ("usr/local/bin", "etc/systemd/system"):
            (root / folder).mkdir(parents=True)
        for name, line in {
            "sudo": 'shift 2; exec "$@"',
            "rabbitmqctl": f'HOME={broker.folder} exec {broker.BIN}/rabbitmqctl "$@"',
            "systemd-sysusers": f"exec {program('systemd-sysusers')} --root={root}",
            "systemctl": f'[ "$2" = --now ] && shift 2 && exec {program("systemctl")} --root={root} enable "$@"',
        }.items():
            self.write(f"stand-ins/{name}", f"#!/bin/sh\n{line}\n").chmod(0o755)

    def localised(self, text):
        return re.sub("|".join(map(re.escape, self._ours)), lambda match: self._ours[match[0]], text)

    def follow(self, block):
        """Line by line, starting each unit once it is enabled."""
        printed = ""
        for line in self.localised(block).splitlines():
            printed += self.run(line, typed="PASSWORD\nPASSWORD\n")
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


class FreshPostgreSQL(servers.PostgreSQL):
    """Its only role is `postgres`, and any other needs its password."""

    def prepare(self):
        super().prepare()
        self.admin_url = self.admin_url.replace("roost@", "postgres@")
        shutil.rmtree(self.folder / "data")
        self.run([self.bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"])
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)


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


def drop_ins():
    return {driver: pages.code_in(cell) for driver, cell in pages.rows(pages.prose(PAGE), "Driver")}


@pytest.mark.parametrize("driver", drop_ins())
def test_systemd_accepts_a_drop_in(driver, tmp_path):
    unit = tmp_path / "roost-agent.service"
    unit.write_text((ROOT / "etc" / unit.name).read_text().replace("/opt/roost/bin", str(BIN)))
    (folder := tmp_path / f"{unit.name}.d").mkdir()

    def complaints(lines):
        (folder / "override.conf").write_text("\n".join(["[Service]", *lines]))
        command = [program("systemd-analyze"), "verify", "--recursive-errors=no", unit]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    assert "Misspelt" in complaints(["Misspelt=yes"]), "systemd does not read the drop-in"
    assert complaints(drop_ins()[driver]) == ""


def test_the_drop_in_for_podman_leaves_the_agent_in_the_mount_namespace_of_the_machine():
    lines = [*(ROOT / "etc/roost-agent.service").read_text().splitlines(), *drop_ins()["podman"]]
    settings = dict(line.split("=", 1) for line in lines if "=" in line)
    assert {value for key, value in settings.items() if MAKE_A_MOUNT_NAMESPACE.fullmatch(key)} == {"no"}
