"""The classes and traits of PCI devices. An alias finds a device only if both sides derive the same names."""

import re

from roost.common.names import STANDARD_CLASSES, STANDARD_TRAITS, check_class, check_trait

LIVE_MIGRATABLE = "HW_PCI_LIVE_MIGRATABLE"


def class_of_product(vendor: int, product: int) -> str:
    return f"CUSTOM_PCI_{vendor:04X}_{product:04X}"


def class_named(name: str) -> str:
    return check_class(_normal(name, STANDARD_CLASSES))


def trait_named(name: str) -> str:
    return check_trait(_normal(name, STANDARD_TRAITS))


def _normal(name: str, standard: frozenset[str]) -> str:
    name = re.sub(r"[^A-Z0-9_]+", "_", name.strip().upper())
    return name if name in standard or name.startswith("CUSTOM_") else f"CUSTOM_{name}"
