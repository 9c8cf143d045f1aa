"""PCI aliases: the names by which flavors ask for devices. Each stands for a resource class and some traits."""

from collections.abc import Iterable
from typing import Annotated, Literal

import os_resource_classes
import os_traits
from msgspec import Meta
from oslo_config import cfg

from roost.common import wire
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.names import STANDARD_CLASSES, STANDARD_TRAITS, check_class, check_trait, is_custom
from roost.common.options import Options
from roost.common.shape import Affinity, Need, RequestGroup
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

_PciId = Annotated[str, Meta(min_length=4, max_length=4)]


class _Alias(Value, frozen=True):
    name: Name
    vendor_id: _PciId | None = None
    product_id: _PciId | None = None
    resource_class: Text = ""
    traits: str = ""
    numa_policy: Affinity = Affinity.LEGACY
    # A device's class and traits say all that the scheduler knows of it, so these three select nothing.
    device_type: Literal["type-PCI", "type-PF", "type-VF"] = "type-PCI"
    capability_type: Literal["pci"] = "pci"
    live_migratable: str | bool = ""


class Aliases:
    """A malformed alias stops start-up. One that is valid but names no single class fails only those who use it."""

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
        """The request for one device."""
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
    name = alias.resource_class.strip().upper()
    if name and name not in STANDARD_CLASSES and not is_custom(name):
        name = os_resource_classes.normalize_name(name)
    for key, digits in (("vendor_id", alias.vendor_id), ("product_id", alias.product_id)):
        if digits and digits.lower().strip("0123456789abcdef"):
            raise InvalidInput(f"{key} must be four hexadecimal digits, not {quoted(digits)}")
    if not name and alias.vendor_id and alias.product_id:
        name = f"CUSTOM_PCI_{alias.vendor_id}_{alias.product_id}".upper()
    words = [word for word in map(str.strip, alias.traits.upper().split(",")) if word]
    traits = Need(
        tuple(frozenset([_trait(word)]) for word in words if not word.startswith("!")),
        frozenset(_trait(word[1:]) for word in words if word.startswith("!")),
    )
    return RequestGroup("", {check_class(name): 1} if name else {}, traits, affinity=alias.numa_policy)


def _trait(word: str) -> str:
    return word if word in STANDARD_TRAITS or is_custom(word) else check_trait(os_traits.normalize_name(word))
