"""What `podman info` says of the machine."""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec
from oslo_utils.versionutils import convert_version_to_int

from roost.agent.drivers.podman.client import Podman
from roost.common.guests import Setting
from roost.common.resources import Feature, Kind, NodeFacts

_CONTROLLERS = {"cpu", "cpuset", "memory"}


class _Runtime(msgspec.Struct):
    name: str = ""


class _Security(msgspec.Struct, rename="camel"):
    apparmor_enabled: bool = False


class _Machine(msgspec.Struct, rename="camel"):
    arch: str
    oci_runtime: _Runtime = msgspec.field(default_factory=_Runtime)
    security: _Security = msgspec.field(default_factory=_Security)
    cgroup_controllers: list[str] | None = None


class _Store(msgspec.Struct, rename="camel"):
    graph_root: str
    graph_driver_name: str


class _Version(msgspec.Struct, rename="pascal"):
    version: str


class _Info(msgspec.Struct):
    host: _Machine
    store: _Store
    version: _Version


class Host(NamedTuple):
    facts: NodeFacts
    """The facts that depend on neither the options nor the images."""
    image_index: Path
    """The file that podman replaces whenever an image is added, named or removed."""
    crun_under_apparmor: bool
    """On such a host, the option `no-new-privileges` can deny a container its sockets and signals.

    Given that option, crun 1.14 and later stacks the container's profile on its own, which AppArmor 4 ships, and the
    container's profile has no rules for the stacked label.
    """


def describe(podman: Podman) -> Host:
    info = podman.ask(_Info, "info")
    # Without a controller, podman only warns, and runs the container with no such limit.
    lacking = ", ".join(sorted(_CONTROLLERS - set(info.host.cgroup_controllers or ())))
    version = ".".join(re.findall(r"\d+", info.version.version)[:3])
    arch = {"amd64": "x86_64", "arm64": "aarch64"}.get(info.host.arch, info.host.arch)
    facts = NodeFacts(
        "podman",
        (Kind.CONTAINER,),
        (Feature.STOP,),
        capabilities={
            "hypervisor_type": "podman",
            "hypervisor_version": convert_version_to_int(version),
            "supported_instances": (f"{arch},podman,exe",),
        },
        maintenance=f"podman cannot enforce limits: it lacks the cgroup controllers {lacking}" if lacking else "",
        settings=(Setting.COMMAND.value, Setting.ENVIRONMENT.value, Setting.RECREATE.value),
    )
    image_index = Path(info.store.graph_root, f"{info.store.graph_driver_name}-images", "images.json")
    is_crun = Path(info.host.oci_runtime.name).name == "crun"
    return Host(facts, image_index, is_crun and info.host.security.apparmor_enabled)
