"""Names of resource classes and traits, and the ids that derive from names."""

import re
import uuid

import os_resource_classes
import os_traits

from roost.common.errors import InvalidInput, did_you_mean, quoted

VCPU = "VCPU"
PCPU = "PCPU"
MEMORY_MB = "MEMORY_MB"
DISK_GB = "DISK_GB"
EGRESS_KBPS = "NET_BW_EGR_KILOBIT_PER_SEC"
INGRESS_KBPS = "NET_BW_IGR_KILOBIT_PER_SEC"
CPU_MHZ = "CUSTOM_CPU_MHZ"
SHARING_TRAIT = "MISC_SHARES_VIA_AGGREGATE"
PCI_LIVE_MIGRATABLE = "HW_PCI_LIVE_MIGRATABLE"

STANDARD_CLASSES: frozenset[str] = frozenset(os_resource_classes.STANDARDS)
STANDARD_TRAITS: frozenset[str] = frozenset(os_traits.get_traits())

_CUSTOM = re.compile(r"CUSTOM_[A-Z0-9_]{1,248}")
_NAMESPACE = uuid.UUID("6f1c1d0e-52b4-4b0e-9a47-0c1f6d7a3e55")


def is_custom(name: str) -> bool:
    return _CUSTOM.fullmatch(name) is not None


def check_class(name: str) -> str:
    return _check(name, STANDARD_CLASSES, "resource class")


def check_trait(name: str) -> str:
    return _check(name, STANDARD_TRAITS, "trait")


def derive_id(*parts: str) -> str:
    """A deterministic UUID: the same parts always give the same one."""
    return str(uuid.uuid5(_NAMESPACE, "\x1f".join(parts)))


def _check(name: str, standard: frozenset[str], what: str) -> str:
    if name in standard or is_custom(name):
        return name
    hint = did_you_mean(name, standard) or "; a name of your own is CUSTOM_ and then A-Z, 0-9 or _"
    raise InvalidInput(f"unknown {what} {quoted(name)}{hint}")


def pci_class_of_product(vendor: int, product: int) -> str:
    """A PCI alias matches a device only because the scheduler and the agent both derive its class here."""
    return f"CUSTOM_PCI_{vendor:04X}_{product:04X}"


def pci_class_named(name: str) -> str:
    return check_class(_pci_name(name, STANDARD_CLASSES))


def pci_trait_named(name: str) -> str:
    return check_trait(_pci_name(name, STANDARD_TRAITS))


def _pci_name(name: str, standard: frozenset[str]) -> str:
    name = re.sub(r"[^A-Z0-9_]+", "_", name.strip().upper())
    return name if name in standard or name.startswith("CUSTOM_") else f"CUSTOM_{name}"


def random_id() -> str:
    return str(uuid.uuid4())
