"""A throwaway machine under software emulation, which can reach only the ports that are forwarded to it."""

import shutil
import signal
import subprocess
import time

import pytest

from roost.testing import wait_until
from tests.rig.needs import need
from tests.rig.ports import free_port
from tests.rig.servers import end

PATIENCE_S = 900
HOST_TEST = [pytest.mark.host, pytest.mark.timeout(4 * PATIENCE_S)]

# Two cells, each with a CPU, 2 GiB and 128 huge pages. The spare device is behind a root port, so that it has an
# IOMMU group of its own.
SPARE_DEVICE = "0000:01:00.0"
HARDWARE = """
    -machine q35,kernel-irqchip=split -accel tcg -cpu Nehalem -smp 2,sockets=2 -m 4G -display none -vga none
    -object memory-backend-ram,id=m0,size=2G -numa node,memdev=m0,cpus=0
    -object memory-backend-ram,id=m1,size=2G -numa node,memdev=m1,cpus=1
    -device intel-iommu,intremap=on,caching-mode=on
    -device pcie-root-port,id=spare,chassis=1 -device virtio-rng-pci,bus=spare,iommu_platform=on
""".split()
KERNEL = "root=/dev/vda1 rw console=ttyS0 intel_iommu=on iommu=pt hugepages=256 mitigations=off cloud-init=disabled"


def closed_network(ports):
    """QEMU's options for a network that lets nothing out. `ports` maps the guest's ports to those of our loopback."""
    forwards = (f"hostfwd=tcp:127.0.0.1:{ours}-:{its}" for its, ours in ports.items())
    return ",".join(["user", "restrict=on", "ipv6=off", *forwards])


def eventually(condition):
    """As `wait_until`, but at a pace that leaves the CPU to the emulator."""
    return wait_until(lambda: condition() or time.sleep(2), PATIENCE_S)


def ssh_options(key):
    settings = "BatchMode=yes IdentitiesOnly=yes ConnectTimeout=30 StrictHostKeyChecking=no LogLevel=error"
    return ["-F", "none", "-i", key, *(f"-o{each}" for each in [*settings.split(), "UserKnownHostsFile=/dev/null"])]


class Machine:
    """A context manager. What the machine writes outlasts a reboot, and is lost at the end.

    `outside` maps ports of its loopback to those of ours that they lead to. `self.inside` maps each port of `inside`,
    on its network card, to the port of our loopback that leads there.
    """

    def __init__(self, image, folder, outside, inside):
        self._image, self._folder = image, folder
        self.inside = {port: free_port() for port in (22, *inside)}
        self._ssh = [need(shutil.which("ssh"), "openssh-client"), *ssh_options(image / "key"), "-S", folder / "ssh"]
        self._ssh += ["-p", str(self.inside[22]), "root@127.0.0.1"]
        self._forwards = [f"-R127.0.0.1:{its}:127.0.0.1:{ours}" for its, ours in outside.items()]
        self._qemu = self._link = None

    def __enter__(self):
        command = [need(shutil.which("qemu-system-x86_64"), "qemu-system-x86"), *HARDWARE]
        command += ["-drive", f"file={self._image}/disk,format=raw,if=virtio,snapshot=on"]
        command += ["-nic", f"{closed_network(self.inside)},model=virtio-net-pci"]
        command += ["-kernel", self._image / "kernel", "-initrd", self._image / "initrd", "-append", KERNEL]
        command += ["-serial", f"file:{self._folder}/console.log"]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, env={"TMPDIR": str(self._folder)})
        try:
            self._connect()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in filter(None, (self._link, self._qemu)):
            end(process, signal.SIGTERM)

    def attempt(self, script, stdin=b""):
        """Runs a script in root's bash, which stops at the first failure."""
        command = [*self._ssh, f"set -e -o pipefail\n{script}"]
        done = subprocess.run(command, input=stdin, capture_output=True, timeout=PATIENCE_S)
        return subprocess.CompletedProcess(script, done.returncode, done.stdout.decode(), done.stderr.decode())

    def run(self, script, stdin=b""):
        """Returns what the script prints."""
        done = self.attempt(script, stdin)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def reboot(self):
        """It waits for the next boot, since the machine still takes connections for a while as it shuts down."""
        console = self._folder / "console.log"
        boots = console.read_bytes().count(b"Linux version")
        self.attempt("systemctl reboot")
        eventually(lambda: console.read_bytes().count(b"Linux version") > boots)
        end(self._link, signal.SIGTERM)
        self._connect()

    def _connect(self):
        """One connection carries all commands and ports, since a new one takes seconds."""

        def connected():
            assert self._qemu.poll() is None, "QEMU has ended"
            if self._link is None or self._link.poll() is not None:
                command = [*self._ssh, "-MN", "-oServerAliveInterval=20", "-oServerAliveCountMax=6", *self._forwards]
                self._link = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            return (self._folder / "ssh").exists()

        eventually(connected)
