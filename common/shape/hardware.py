"""The `hw:` extra specs: which exist, what values they take, and how image properties merge with them."""

import difflib
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.shape.model import Affinity, Pages, Threads
from roost.common.shape.values import Reader, bad_value, flag, guest_cpus, one_of, page_size, whole

MAX_CELLS = 64
MAX_UNKNOWN_KEYS = 16
"""The scheduler compares each with every known key, while other requests wait."""
_NEAR = 0.8
"""How alike two names are, from 0 to 1, when one is taken for a misspelling of the other."""


def _among(*choices: str) -> Reader:
    return partial(one_of, choices=choices)


def _labels(key: str, text: str) -> None:
    if not re.fullmatch(r"\w{1,200}(\s*,\s*\w{1,200})*,?", text, re.ASCII):
        raise bad_value(key, text, "a list of labels such as 4GB,SMALL")


_POSITIVE = partial(whole, least=1)
_READERS: dict[str, Reader] = {
    "boot_menu": flag,
    "cpu_cores": _POSITIVE,
    "cpu_dedicated_mask": guest_cpus,
    "cpu_max_cores": _POSITIVE,
    "cpu_max_sockets": _POSITIVE,
    "cpu_max_threads": _POSITIVE,
    "cpu_policy": _among("shared", "dedicated", "mixed"),
    "cpu_realtime": flag,
    "cpu_realtime_mask": guest_cpus,
    "cpu_sockets": _POSITIVE,
    "cpu_thread_policy": _among(*Threads),
    "cpu_threads": _POSITIVE,
    "emulator_threads_policy": _among("share", "isolate"),
    "ephemeral_encryption": flag,
    "ephemeral_encryption_format": _among("plain", "luks", "luksv2"),
    "hide_hypervisor_id": flag,
    "locked_memory": flag,
    "maxphysaddr_bits": _POSITIVE,
    "maxphysaddr_mode": _among("emulate", "passthrough"),
    "mem_encryption": flag,
    "mem_encryption_model": _among("amd-sev", "amd-sev-es", "amd-sev-snp", "intel-tdx"),
    "mem_page_size": page_size,
    "numa_cpus.N": guest_cpus,
    "numa_mem.N": _POSITIVE,
    "numa_nodes": partial(whole, least=1, most=MAX_CELLS),
    "pci_numa_affinity_policy": _among(*Affinity),
    "pmem": _labels,
    "pmu": flag,
    "redirected_usb_ports": partial(whole, most=15),
    "serial_port_count": whole,
    "sound_model": _among("ac97", "es1370", "ich6", "ich9", "pcspk", "sb16", "usb", "virtio"),
    "tpm_model": _among("tpm-tis", "tpm-crb"),
    "tpm_secret_security": _among("user", "host", "deployment"),
    "tpm_version": _among("1.2", "2.0"),
    "usb_model": _among("none", "nec-xhci", "qemu-xhci"),
    "vif_multiqueue_enabled": flag,
    "viommu_model": _among("auto", "intel", "smmuv3", "virtio"),
    "virtio_packed_ring": flag,
    "watchdog_action": _among("disabled", "none", "pause", "poweroff", "reset"),
}
_FROM_IMAGES = {
    "cpu_policy",
    "cpu_realtime_mask",
    "cpu_thread_policy",
    "mem_encryption",
    "mem_page_size",
    "numa_cpus.N",
    "numa_mem.N",
    "numa_nodes",
    "pci_numa_affinity_policy",
    "tpm_model",
    "tpm_version",
}
_BEAR_ON_PLACEMENT = _FROM_IMAGES | {
    "cpu_dedicated_mask",
    "cpu_realtime",
    "emulator_threads_policy",
    "ephemeral_encryption",
    "ephemeral_encryption_format",
    "maxphysaddr_bits",
    "maxphysaddr_mode",
    "mem_encryption_model",
    "pmem",
    "sound_model",
    "tpm_secret_security",
    "virtio_packed_ring",
}


class HardwareSetting(NamedTuple):
    """A valid value, under the key that its author wrote."""

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key}={self.text}"


Hardware = dict[str, HardwareSetting]
"""Settings by name, without `hw:` or `hw_`."""


def read_hardware(specs: Mapping[str, str], image: Mapping[str, str]) -> Hardware:
    """An unknown key is passed over, as by Nova, unless it is a misspelling that would change the placement."""
    unknown = list(filter(is_unknown, specs))
    if len(unknown) > MAX_UNKNOWN_KEYS:
        raise TooLarge(f"a shape may have at most {MAX_UNKNOWN_KEYS} unknown hw: keys, such as {quoted(unknown[0])}")
    for key in filter(is_misspelt, unknown):
        raise InvalidInput(why_unknown(key))
    hardware = {key[3:]: _setting(key, text) for key, text in specs.items() if _is_known(key)}
    for key, text in image.items():
        if key.startswith("hw_") and _reader_name(key) in _FROM_IMAGES and not key.endswith(".N"):
            hardware[key[3:]] = _merged(key[3:], hardware.get(key[3:]), _setting(key, text))
    return hardware


def is_unknown(key: str) -> bool:
    """Whether a key is in the scope `hw` and does not exist."""
    return key[:3].lower() == "hw:" and not _is_known(key)


def is_misspelt(key: str) -> bool:
    """Whether an unknown key is nearly one that bears on placement."""
    return is_unknown(key) and _nearest_name(key) in _BEAR_ON_PLACEMENT


def why_unknown(key: str) -> str:
    """The message for a key in the scope `hw` that does not exist, or else ""."""
    if not is_unknown(key):
        return ""
    meant = _nearest_name(key).replace(".N", ".0")
    return f"unknown extra spec {quoted(key)}" + (f"; did you mean hw:{meant}?" if meant else "")


def ignored_specs(keys: Iterable[str]) -> list[str]:
    """A warning for each key of a valid shape that `read_hardware` has passed over."""
    return [f"Roost ignores the {why_unknown(key)}" for key in filter(is_unknown, map(str.strip, keys))]


def text_of(hardware: Hardware, name: str) -> str:
    return hardware[name].text.lower() if name in hardware else ""


def is_on(hardware: Hardware, name: str) -> bool:
    return name in hardware and flag(*hardware[name])


def _is_known(key: str) -> bool:
    return key.startswith("hw:") and _reader_name(key) in _READERS and not key.endswith(".N")


@lru_cache(maxsize=1024)
def _nearest_name(key: str) -> str:
    written = re.sub(r"\.([0-9]+|n)\Z", ".N", key[3:255].lower().replace("-", "_"))
    return next(iter(difflib.get_close_matches(written, _READERS, n=1, cutoff=_NEAR)), "")


def _reader_name(key: str) -> str:
    return re.sub(r"\.(0|[1-9][0-9]*)\Z", ".N", key[3:])


def _setting(key: str, text: str) -> HardwareSetting:
    _READERS[_reader_name(key)](key, text)
    return HardwareSetting(key, text)


def _merged(name: str, flavor: HardwareSetting | None, image: HardwareSetting) -> HardwareSetting:
    """An image property may set what the flavor leaves open, but cannot ask for more than the flavor allows."""
    read = _READERS[_reader_name(image.key)]
    if flavor is None:
        if name == "mem_page_size" and read(*image) is not Pages.SMALL:
            raise InvalidInput(f"the image's {image} needs hw:mem_page_size to be large or any")
        return image
    in_flavor, in_image = read(*flavor), read(*image)
    if name == "cpu_realtime_mask" or (name == "mem_page_size" and in_flavor in (Pages.LARGE, Pages.ANY)):
        return image
    if in_flavor == in_image or in_flavor in ("dedicated", "prefer") or (in_flavor, in_image) == ("mixed", "shared"):
        return flavor
    raise InvalidInput(f"the image's {image} conflicts with {flavor}")
