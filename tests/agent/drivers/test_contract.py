"""What `Driver` promises, for every driver on its real service."""

import json
import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from roost.agent.drivers.base import DriverError, Guest, RequestError
from roost.common import wire
from roost.common.guests import MAX_LOG_BYTES, GuestConfig, GuestStatus
from roost.common.orders import TrashLabel
from roost.common.resources import Feature, NodeSpec
from tests.agent.drivers import sites
from tests.agent.drivers.sites import AWKWARD, make_claim


class Site(NamedTuple):
    settings: dict
    image: str = "tiny"
    resources: dict = sites.SMALL
    add_stranger: Callable = lambda: lambda: True
    """Starts a guest that is not Roost's, and returns a check that it still runs."""
    command: tuple = ("/busybox", "sleep", "1000")
    has_log: bool = True


def simulated(request, tmp_path):
    (fleet := tmp_path / "fleet.yaml").write_text(
        json.dumps({"nodes": [{"name": "cn", "resources": sites.SMALL, "images": ["tiny"]}]})
    )
    return Site({"agent": {"driver": "simulated", "fleet": fleet}})


def libvirt_test(request, tmp_path):
    link = request.getfixturevalue("test_hypervisor")
    return Site(
        sites.libvirt_settings(tmp_path, "test:///default"), add_stranger=lambda: link.lookupByName("test").isActive
    )


def qemu(request, tmp_path):
    daemon = request.getfixturevalue("libvirtd")
    xml = (
        f"<domain type='qemu'><name>roost-{uuid.uuid4()}</name><memory>32768</memory><os><type>hvm</type></os></domain>"
    )
    return Site(sites.qemu_settings(daemon), add_stranger=lambda: daemon.connect().createXML(xml, 1).isActive)


def podman(request, tmp_path):
    store = request.getfixturevalue("podman")

    def add_stranger():
        key = store.run("run", "--detach", "--network=none", "--label=roost.claim=mine", "sleeper")
        return lambda: store.run("inspect", "--format={{.State.Status}}", key) == "running"

    return Site(sites.podman_settings(), "sleeper", add_stranger=add_stranger)


def ironic(request, tmp_path):
    server = request.getfixturevalue("ironic")
    shard = server.new_shard()
    server.enrol(f"{shard}-a", shard)

    def add_stranger():
        key = server.enrol(f"{shard}-b", shard, instance_uuid=(instance := str(uuid.uuid4())))
        return lambda: server.call("GET", f"nodes/{key}")["instance_uuid"] == instance

    return Site(
        sites.ironic_settings(server.url, shard), resources={"CUSTOM_GOLD": 1}, add_stranger=add_stranger, has_log=False
    )


@pytest.fixture(
    params=[
        simulated,
        libvirt_test,
        pytest.param(qemu, marks=pytest.mark.servers),
        pytest.param(podman, marks=pytest.mark.servers),
        pytest.param(ironic, marks=pytest.mark.peers),
    ]
)
def site(request, tmp_path):
    return request.param(request, tmp_path)


@pytest.fixture
def driver(site, tmp_path):
    with closing(sites.make_driver(tmp_path, site.settings)) as made:
        yield made


def test_nodes_are_fit_to_send_and_keep_their_ids(site, driver, tmp_path):
    [node] = driver.nodes()

    assert wire.parse(node, NodeSpec, "the node") == node
    assert node.facts.driver == site.settings["agent"]["driver"]
    assert node.facts.kinds
    assert Feature.STOP in node.facts.features
    assert not node.facts.maintenance
    assert site.resources.keys() <= node.inventories.keys()
    with closing(sites.make_driver(tmp_path, site.settings)) as restarted:
        assert restarted.nodes() == [node]


def test_each_step_of_a_life_is_safe_to_repeat_and_leaves_strangers_alone(site, driver):
    stranger_runs = site.add_stranger()
    claim = make_claim(driver, site.resources)
    steps = [
        (lambda: driver.create(claim, sites.guest(site.image)), [Guest(claim, True)]),
        (lambda: driver.stop(claim), [Guest(claim, False)]),
        (lambda: driver.start(claim), [Guest(claim, True)]),
        (lambda: driver.destroy(claim), []),
    ]
    for step, expected in steps:
        step()
        step()
        assert driver.guests() == expected
    assert stranger_runs()


def test_a_discarded_guest_is_gone_whether_or_not_the_driver_has_a_trash(site, driver):
    driver.create(claim := make_claim(driver, site.resources), sites.guest(site.image))
    assert driver.has_disks(claim)

    for _ in range(2):
        driver.discard(claim, TrashLabel("v1", "a test"))

    assert driver.guests() == []
    has_trash = site.settings["agent"]["driver"] in ("simulated", "libvirt")
    assert [driver.empty_trash(entry.id) for entry in driver.trash_entries()] == [True] * has_trash
    assert not driver.empty_trash(claim.id)


def test_a_guest_keeps_its_whole_claim_through_a_restart_whatever_its_names(site, driver, tmp_path):
    claim = make_claim(driver, site.resources, project=AWKWARD, flavor=AWKWARD, group=str(uuid.uuid4()))
    driver.create(claim, sites.guest(site.image, name=AWKWARD))
    driver.close()

    with closing(sites.make_driver(tmp_path, site.settings)) as restarted:
        assert restarted.guests() == [Guest(claim, True)]

        other = replace(claim, id=str(uuid.uuid4()))
        restarted.destroy(other, keep_disks=True)
        for step in (restarted.start, restarted.stop):
            with pytest.raises(DriverError, match="does not exist"):
                step(other)
        assert restarted.guests() == [Guest(claim, True)]


def test_a_guest_takes_each_setting_that_its_node_declares_and_shows_no_secret(site, driver, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "roost")
    [node], secret = driver.nodes(), "hunter2-Zq7"
    everything = {
        "user_data": f"#cloud-config\npassword: {secret}\n",
        "ssh_keys": ("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== " + AWKWARD,),
        "command": site.command,
        "environment": {"TOKEN": f"{secret}\n{AWKWARD}"},
    }
    config = GuestConfig(**{name: value for name, value in everything.items() if name in node.facts.settings})
    claim = make_claim(driver, site.resources)

    for _ in range(2):
        driver.create(claim, replace(sites.guest(site.image), config=config))

    assert len(config.settings) >= 2
    assert driver.guests() == [Guest(claim, True)]
    assert secret not in f"{driver.nodes()} {driver.guests()} {driver.status_of([claim])} {caplog.text}"
    driver.destroy(claim)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()] == []


def test_status_and_log_are_fit_to_send_whether_or_not_the_guest_runs(site, driver):
    claim = make_claim(driver, site.resources)
    absent = replace(claim, id=str(uuid.uuid4()), instance=str(uuid.uuid4()))
    driver.create(claim, sites.guest(site.image))
    assert driver.status_of([claim]).get(claim.id, GuestStatus()).exit_code is None
    for step in (driver.stop, driver.start):
        step(claim)
        statuses = dict(driver.status_of([claim, absent]))
        assert wire.parse(statuses, dict[str, GuestStatus], "the statuses") == statuses
        assert not statuses.get(claim.id, GuestStatus()).out_of_memory
        assert statuses.get(absent.id, GuestStatus()) == GuestStatus()
        if site.has_log:
            assert len(driver.log(claim).encode()) <= MAX_LOG_BYTES
    with pytest.raises(DriverError):
        driver.log(absent)


def test_an_image_that_the_node_does_not_list_is_a_fault_of_the_request(site, driver):
    [node] = driver.nodes()
    if site.settings["agent"]["driver"] == "ironic":
        assert node.facts.images is None  # so every request may go there
        return
    assert site.image in {name for pair in node.facts.images.items() for name in (pair[0], *pair[1])}
    with pytest.raises(RequestError, match="mistyped"):
        driver.create(make_claim(driver, site.resources), sites.guest("mistyped"))
    assert driver.guests() == []


@pytest.mark.parametrize("site", [libvirt_test, pytest.param(podman, marks=pytest.mark.servers)], indirect=True)
def test_a_driver_of_this_machines_guests_has_the_kernels_boot_id(driver):
    assert driver.boot_id() == Path("/proc/sys/kernel/random/boot_id").read_text().strip()
