import shutil

import pytest

from roost.agent.discovery import disk_folder
from roost.common.errors import RoostError
from tests.agent.discovery.sysfs import Server, totals

OTHER_MOUNTS = "/dev/sda1 / ext4 rw 0 0\n/dev/sdb1 /media/a\rb\fc vfat rw 0 0\n"
"""The kernel escapes only spaces, tabs, newlines and backslashes."""


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "ceph a").mkdir()
    return tmp_path / "ceph a"


def mount(server, folder, kind="ceph"):
    escaped = str(folder).replace(" ", "\\040")
    server.write("proc/self/mounts", f"{OTHER_MOUNTS}source {escaped} {kind} rw 0 0")


def test_a_pool_is_reported_only_while_it_is_mounted(server, folder, caplog):
    options = {"pools": f"ceph-a : {folder},"}
    mount(server, folder, "autofs")
    assert [server.node(agent=options).pools for _ in range(3)] == [(), (), ()]
    assert len([line for line in caplog.messages if "ceph-a is unavailable" in line]) == 1
    with pytest.raises(RoostError, match="'ceph-a' is not mounted"):
        disk_folder(server.conf(agent=options), "ceph-a")
    mount(server, folder)
    [pool] = server.node(agent=options).pools
    assert (pool.name, totals(pool)) == ("ceph-a", {"DISK_GB": shutil.disk_usage(folder).total // 2**30})
    assert disk_folder(server.conf(agent=options), "ceph-a") == folder


def test_the_folder_for_a_disk(server, tmp_path):
    assert disk_folder(server.conf(), "") == tmp_path / "state/instances"
    assert disk_folder(server.conf(DEFAULT={"instances_path": tmp_path / "a/b"}), "").is_dir()
    with pytest.raises(RoostError, match="does not mount the pool 'nfs'"):
        disk_folder(server.conf(), "nfs")


def test_agents_that_mount_one_pool_count_it_once(server, folder, local_cloud):
    (folder / ".roost-pool").touch()
    cloud = local_cloud()
    settings = server.settings(DEFAULT={"instances_path": folder / "instances"}, agent={"pools": f"ceph-a:{folder}"})
    for name in "abc":
        agent = cloud.start_agent(name=name, settings=settings)
    shape = {"VCPU": 1, "DISK_GB": shutil.disk_usage(folder).total // 2**30 * 2 // 5}
    built = [cloud.build(name, shape) for name in ("v1", "v2", "v3")]
    assert [each.state for each in built] == ["active", "active", "error"]
    assert "DISK_GB" not in agent.driver.nodes()[0].inventories
    assert {guest.claim.pool for name in "abc" for guest in cloud.services[name].driver.guests()} == {"ceph-a"}
