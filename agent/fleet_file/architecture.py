"""What a simulated node tells `ImagePropertiesFilter` about the images that it runs."""

from collections.abc import Iterable, Mapping

from roost.common.resources import Kind
from roost.common.wire import Scalar

Capabilities = Mapping[str, Scalar | tuple[str, ...]]

DEFAULT_ARCHITECTURE = "x86_64"
_HYPERVISORS = {Kind.VM: ("kvm,hvm", "qemu,hvm"), Kind.CONTAINER: ("podman,exe",), Kind.BAREMETAL: ("baremetal,hvm",)}


def with_architecture(stated: Capabilities, kinds: Iterable[Kind]) -> dict[str, Scalar | tuple[str, ...]]:
    """Add the architecture, and what the real drivers of these kinds would support on it, unless those are stated."""
    architecture = stated.get("cpu_info:arch", DEFAULT_ARCHITECTURE)
    supported = tuple(f"{architecture},{hypervisor}" for kind in kinds for hypervisor in _HYPERVISORS[kind])
    return {"cpu_info:arch": architecture, "supported_instances": supported, **stated}
