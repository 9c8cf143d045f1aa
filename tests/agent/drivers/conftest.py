import ctypes
import os
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.agent.drivers import services, sites
from tests.rig.needs import need

CLONE_NEWNET = 0x40000000


@pytest.fixture
def cpus():
    need(len(found := sorted(os.sched_getaffinity(0))) > 1, "a second CPU")
    return found[:2]


@pytest.fixture
def test_hypervisor():
    """libvirt's test driver, whose domains last for as long as this connection."""
    need(shutil.which("qemu-img"), "qemu-utils")
    link = services.import_libvirt().open("test:///default")
    yield link
    for domain in link.listAllDomains():
        if domain.name() != "test":
            if domain.isActive():
                domain.destroy()
            domain.undefine()
    link.close()


@pytest.fixture(scope="session")
def first_libvirtd():
    with services.Libvirtd() as daemon:
        yield daemon


@pytest.fixture(scope="session")
def second_libvirtd():
    with services.Libvirtd() as daemon:
        yield daemon


@pytest.fixture
def libvirtd(first_libvirtd):
    yield first_libvirtd
    first_libvirtd.clear()


@pytest.fixture
def other_libvirtd(second_libvirtd):
    yield second_libvirtd
    second_libvirtd.clear()


@pytest.fixture
def qemu_pools(libvirtd):
    (folder := libvirtd.new_folder()).joinpath(".roost-pool").touch()
    return {"agent": {"pools": f"shared:{folder}"}}


@pytest.fixture
def qemu_driver(libvirtd, qemu_pools, tmp_path):
    with closing(sites.make_driver(tmp_path / "a", sites.qemu_settings(libvirtd), qemu_pools)) as driver:
        yield driver


@pytest.fixture
def other_qemu_driver(other_libvirtd, qemu_pools, tmp_path):
    with closing(sites.make_driver(tmp_path / "b", sites.qemu_settings(other_libvirtd), qemu_pools)) as driver:
        yield driver


@pytest.fixture(scope="session")
def podman_store():
    with services.podman_store() as store:
        yield store


@pytest.fixture
def podman(podman_store, monkeypatch):
    for name, value in podman_store.env.items():
        monkeypatch.setenv(name, value)
    yield podman_store
    podman_store.clear()


@pytest.fixture
def private_network():
    """Puts the test's thread, and what it starts, in a network namespace that has only loopback."""
    need(shutil.which("ip") and os.geteuid() == 0, "iproute2, for root,")
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as own:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(own.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="session")
def ironic():
    with services.Ironic() as server:
        yield server


@pytest.fixture
def relay(ironic):
    with services.HttpRelay(ironic.url) as server:
        yield server
