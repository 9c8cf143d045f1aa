"""PCI aliases: the names by which flavors ask for devices. Each stands for a resource class and some traits."""

import re
from collections.abc import Iterable
from typing import Literal

from oslo_config import cfg

from roost.common import wire
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.names import PCI_LIVE_MIGRATABLE, pci_class_named, pci_class_of_product, pci_trait_named
from roost.common.options import Options
from roost.common.shape import Affinity, Need, RequestGroup, as_text
from roost.common.shape.values import bad_value, flag
from roost.common.wire import Name, Text, Value

OPTIONS: Options = {
    "pci": [
        cfg.MultiStrOpt(
            "alias",
            default=[],
            deprecated_opts=[cfg.DeprecatedOpt("pci_alias", group="DEFAULT")],
            help='A name for the extra spec pci_passthrough:alias, as JSON: {"name": "a100", "vendor_id": "10de", '
            '"product_id": "20f1"}. It may also have resource_class, traits and numa_policy. Repeat it for each alias.',
        )
    ]
}


class _Alias(Value, frozen=True):
    name: Name
    vendor_id: str | None = None
    product_id: str | None = None
    resource_class: Text = ""
    traits: str = ""
    numa_policy: Affinity = Affinity.LEGACY
    live_migratable: str | bool | None = None
    # The scheduler knows a device only by its resource class and traits, so these two are accepted and ignored.
    device_type: Literal["type-PCI", "type-PF", "type-VF"] = "type-PCI"
    capability_type: Literal["pci"] = "pci"


class Aliases:
    """A malformed alias stops start-up. A valid one with no single resource class fails only requests that use it."""

    def __init__(self, definitions: Iterable[str]) -> None:
        self._groups: dict[str, list[RequestGroup]] = {}
        for text in filter(str.strip, definitions):
            try:
                alias = _read(text)
                group = _group(alias)
            except InvalidInput as error:
                raise InvalidInput(f"[pci] alias {quoted(text)} is not valid: {error.message}") from None
            meanings = self._groups.setdefault(alias.name.strip(), [])
            if group not in meanings:
                meanings.append(group)

    def group(self, name: str) -> RequestGroup:
        """The request group for one device of the alias."""
        what = f"pci_passthrough:alias names {quoted(name)}"
        if name not in self._groups:
            raise InvalidInput(f"{what}, which no [pci] alias defines{did_you_mean(name, self._groups)}")
        group, *others = self._groups[name]
        if others:
            raise InvalidInput(f"{what}, which has several definitions: give its devices one resource_class")
        if not group.resources:
            raise InvalidInput(f"{what}, which needs a resource_class, or both vendor_id and product_id")
        return group


def _read(text: str) -> _Alias:
    fields = wire.decode(text, dict[str, object], "it")
    for key in fields.keys() - _Alias.__struct_fields__:
        raise InvalidInput(f"unknown key {quoted(key)}{did_you_mean(key, _Alias.__struct_fields__)}")
    return wire.parse(fields, _Alias, "it")


def _group(alias: _Alias) -> RequestGroup:
    vendor, product = _pci_id("vendor_id", alias.vendor_id), _pci_id("product_id", alias.product_id)
    resources = {}
    if alias.resource_class.strip():
        resources[pci_class_named(alias.resource_class)] = 1
    elif vendor is not None and product is not None:
        resources[pci_class_of_product(vendor, product)] = 1
    words = [word for word in map(str.strip, alias.traits.split(",")) if word]
    if alias.live_migratable is not None:
        words.append(("" if flag("live_migratable", as_text(alias.live_migratable)) else "!") + PCI_LIVE_MIGRATABLE)
    traits = Need(
        tuple(frozenset([pci_trait_named(word)]) for word in words if not word.startswith("!")),
        frozenset(pci_trait_named(word[1:]) for word in words if word.startswith("!")),
    )
    return RequestGroup("", resources, traits, affinity=alias.numa_policy)


def _pci_id(key: str, digits: str | None) -> int | None:
    if digits is None:
        return None
    if not re.fullmatch(r"[0-9a-fA-F]{4}", digits):
        raise bad_value(key, digits, "four hexadecimal digits")
    return int(digits, 16)
