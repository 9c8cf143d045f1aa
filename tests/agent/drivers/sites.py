"""Makes drivers and claims, as an agent and a scheduler would."""

import struct
import subprocess
import uuid
from pathlib import Path

from roost.agent import service
from roost.agent.drivers.base import Driver
from roost.common import config
from roost.common.claims import Claim
from roost.common.guests import GuestConfig
from roost.common.orders import GuestSpec
from roost.common.plugins import load_plugin
from roost.testing.cloud import write_config
from tests.rig.settings import merged

AWKWARD = "<a b='1'>&amp;]]> \"$(touch x)\"; `id` --rm, password=é %s"
SMALL = {"VCPU": 1, "MEMORY_MB": 32, "DISK_GB": 1}


def make_driver(folder, *layers):
    settings = merged({"DEFAULT": {"state_path": folder}}, *layers)
    folder.mkdir(exist_ok=True)
    conf = config.load(["--config-file", str(write_config(folder / "agent.conf", settings))], service.OPTIONS)
    kind = load_plugin("roost.drivers", conf.agent.driver, Driver, "[agent] driver")
    config.register(conf, kind.options)
    return kind(conf)


def make_claim(driver, resources=SMALL, instance=None, **fields):
    node = driver.nodes()[0].id
    return Claim(str(uuid.uuid4()), instance or str(uuid.uuid4()), node, {node: resources}, **fields)


def container(*command, image="sleeper", stopped=False, **environment):
    return GuestSpec("c1", image=image, stopped=stopped, config=GuestConfig(command=command, environment=environment))


def guest(image="tiny", name="v1", **fields):
    return GuestSpec(name, image=image, **fields)


def libvirt_settings(folder, uri, **options):
    """Also makes the image `tiny`, which halts as soon as it has booted."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    halt = b"\xfa\xf4\xeb\xfd".ljust(510, b"\0") + struct.pack("<H", 0xAA55)
    (folder / "images/tiny").write_bytes(halt.ljust(2**20, b"\0"))
    return {
        "DEFAULT": {"shutdown_timeout": 0, "instances_path": folder / "instances"},
        "agent": {"driver": "libvirt"},
        "libvirt": {"connection_uri": uri, "image_folder": folder / "images"} | options,
    }


def qemu_settings(daemon):
    options = {"virt_type": "qemu", "network": "", "live_migration_inbound_addr": "127.0.0.1"}
    return libvirt_settings(daemon.new_folder(), daemon.uri, inbound_uri=daemon.uri, **options)


def disk_of(driver, claim):
    if claim.pool:
        return Path(driver.conf.agent.pools[0].partition(":")[2], claim.instance, "disk")
    return Path(driver.conf.instances_path, claim.node, claim.instance, "disk")


def move(source, old, destination, spec, *, live=False, resources=None):
    """The calls of a move, up to its confirm or revert. Returns the new claim."""
    copy = source is not destination and not old.pool
    fields = {"pool": old.pool, "copy_of": old.id if copy else None}
    new = make_claim(destination, resources or old.resources, old.instance, **fields)
    address = destination.receive(new, spec, live=live)
    if not live:
        source.stop(old)
    if live or copy:
        source.send(old, new, address, live=live)
    destination.create(new, spec, keep_disks=True, live=live)
    return new


def podman_settings(**options):
    return {"DEFAULT": {"shutdown_timeout": 0}, "agent": {"driver": "podman"}, "podman": {"network": "none"} | options}


def ironic_settings(url, shard, **options):
    options = {"auth_type": "none", "endpoint_override": url, "shard": shard, **options}
    quick = {"api_retry_interval": 0.1, "operation_timeout": 60, "image_url": "file:///var/lib/ironic/images"}
    return {"agent": {"driver": "ironic"}, "ironic": quick | options}


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def files_under(folder):
    """Without the marks that name a disk's claim, and with each seed as `seed`."""
    names = (path.name for path in folder.rglob("*") if path.is_file() and not path.name.startswith("for-"))
    return sorted("seed" if name.startswith("seed-") else name for name in names)
