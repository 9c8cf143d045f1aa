"""A whole Debian as a guest. It is too slow inside the emulated machine, so private libvirt daemons run it here."""

import json
import re
import subprocess
from pathlib import Path
from xml.etree.ElementTree import fromstring

from tests.agent.drivers import services, sites
from tests.docs import pages
from tests.host.machine import HOST_TEST, closed_network, eventually, ssh_options
from tests.rig.ports import free_port

pytestmark = HOST_TEST

USER_DATA = "#!/bin/sh\necho the user data ran >> /var/tmp/proof\n"
PAGE = "docs/how-to/first-vm.md"
[CREATE] = [words[1:] for words, _ in pages.transcript(PAGE) if words[1] == "create"]
[USER] = re.findall(r"\$ ssh (\w+)@", pages.text(PAGE))


def plug_in(daemon, key):
    """Gives the daemon's guest a closed network, of which a session has none, and returns the SSH command for it."""
    import libvirt_qemu

    [domain], port = daemon.connect().listAllDomains(), free_port()
    devices = fromstring(domain.XMLDesc()).find("devices")
    slots = {int(each.get("index")) for each in devices.iterfind("controller[@model='pcie-root-port']")}
    free = slots - {int(each.get("bus"), 16) for each in devices.iterfind("*/address[@type='pci']")}
    for line in (
        f"netdev_add {closed_network({22: port})},id=closed",
        f"device_add virtio-net-pci,netdev=closed,bus=pci.{min(free)},romfile=",
    ):
        assert libvirt_qemu.qemuMonitorCommand(domain, line, libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP) == ""
    return ["ssh", *ssh_options(key), "-p", str(port), f"{USER}@127.0.0.1"]


def proof(ssh):
    """The guest's name, what the user data has written, and cloud-init's errors."""
    command = [*ssh, "hostname && cat /var/tmp/proof /run/cloud-init/result.json"]
    said = eventually(
        lambda: (done := subprocess.run(command, capture_output=True, text=True)).returncode == 0 and done
    )
    lines, brace, result = said.stdout.partition("{")
    return lines.splitlines(), json.loads(brace + result)["v1"]["errors"]


def test_it_takes_its_key_and_runs_its_user_data_once_also_after_a_cold_migration(debian, local_cloud, cli, tmp_path):
    sites.output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key := tmp_path / "key")
    (user_data := tmp_path / "user-data").write_text(USER_DATA)
    cloud = local_cloud()

    def instance(*words):
        ran = cli(cloud, "instance", *words)
        assert ran.status == 0, ran.err
        return ran.out

    with services.Libvirtd() as first, services.Libvirtd() as second:
        for name, daemon in {"a": first, "b": second}.items():
            settings = sites.merged(sites.qemu_settings(daemon), {"DEFAULT": {"shutdown_timeout": 300}})
            if name == "a":
                sites.output("cp", debian / "disk", Path(settings["libvirt"]["image_folder"], "debian-12"))
            cloud.start_agent(name=name, settings=settings)
        instance(*(f"{key}.pub" if word.endswith(".pub") else word for word in CREATE), "--user-data", user_data)

        eventually(lambda: "Linux version" in instance("log", "web"))
        assert "GRUB has its terminals" in instance("log", "web")
        assert proof(plug_in(first, key)) == (["web", "the user data ran"], [])

        instance("migrate", "web", "--wait")
        assert proof(plug_in(second, key)) == (["web", "the user data ran"], [])
        instance("delete", "web", "--wait")
        cloud.stop("a", "b")
