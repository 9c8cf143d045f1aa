"""Fence devices for tests: a script that keeps each node's power in a file, and OpenIPMI's emulator of a BMC."""

import contextlib
import json
import shutil
import subprocess

from tests.rig.needs import need
from tests.rig.ports import free_port
from tests.rig.servers import end

PASSWORD = "s3cr3t=p;"
_AGENT = """#!/bin/sh
cd "$(dirname "$0")"
options=$(cat)
node=$(echo "$options" | sed -n 's/^plug=//p')
case $options in
  *action=off*) echo "$node" >> calls
    [ -e "broken-$node" ] && { echo "$options"; exit 1; }
    [ -e "stuck-$node" ] || touch "off-$node" ;;
  *action=status*) [ -e "off-$node" ] && { echo "Status: OFF"; exit 2; } ;;
esac
exit 0
"""
_CHASSIS = """#!/bin/sh
cd "$(dirname "$0")"
case "$2 $3" in
  "get power") [ -e off ] && echo power:0 || echo power:1 ;;
  "set power") [ "$4" = 0 ] && { [ -e pid ] && kill -9 "$(cat pid)"; touch off; } ;;
esac
exit 0
"""


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def device_file(folder, defaults, nodes):
    (path := folder / "fence.yaml").write_text(json.dumps({"defaults": defaults, "nodes": nodes}))
    return path


def scripted_devices(folder, names):
    defaults = {"agent": str(script(folder / "fence_file", _AGENT)), "plug": "{node}", "password": PASSWORD}
    return device_file(folder, defaults, dict.fromkeys(names))


@contextlib.contextmanager
def bmc(folder):
    """Yields the options of its device. Cutting its power kills the process whose id is in the file `pid`.

    Each command line of ipmitool is added to the file `arguments`.
    """
    need(shutil.which("ipmi_sim") and shutil.which("ipmitool"), "openipmi and ipmitool")
    need(shutil.which("fence_ipmilan", path="/usr/sbin"), "fence-agents")
    port, auths = free_port(), "none md5 straight"
    (folder / "lan.conf").write_text(
        f'name "bmc"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\n'
        + "".join(f"allowed_auths_{level} {auths}\n" for level in ("callback", "user", "operator", "admin"))
        + f"guid {'a1' * 16}\nendlan\n"
        + f'chassis_control "{script(folder / "chassis", _CHASSIS)} 0x20"\n'
        + f'user 2 true "admin" "{PASSWORD}" admin 10 {auths}\n'
    )
    (folder / "bmc.emu").write_text(
        "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n"
    )
    ipmitool = script(folder / "ipmitool", f'#!/bin/sh\necho "$@" >> {folder}/arguments\nexec ipmitool "$@"\n')
    command = ["ipmi_sim", "-n", "-c", folder / "lan.conf", "-f", folder / "bmc.emu", "-s", folder]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        yield {
            "agent": "fence_ipmilan",
            "ip": "127.0.0.1",
            "ipport": port,
            "lanplus": True,
            "cipher": 3,
            "username": "admin",
            "password": PASSWORD,
            "ipmitool_path": str(ipmitool),
        }
    finally:
        end(process)
