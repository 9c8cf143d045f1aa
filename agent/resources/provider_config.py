"""provider.yaml: inventories and traits that an operator adds to providers, in Nova's format."""

import logging
import os
import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace
from oslo_config import cfg

from roost.common import wire
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.files.yaml import read_yaml
from roost.common.logs import event
from roost.common.names import is_custom
from roost.common.options import Options
from roost.common.resources import DeviceSpec, Inventory, NodeSpec, PoolSpec

LOG = logging.getLogger(__name__)

EVERY_NODE = "$COMPUTE_NODE"
DEFAULT_FOLDER = "/etc/roost/provider_config"

OPTIONS: Options = {
    "compute": [
        cfg.StrOpt(
            "provider_config_location",
            default=DEFAULT_FOLDER,
            help="A folder of *.yaml files that add custom inventories and traits to nodes, devices and pools. "
            "A relative path starts from the configuration file's folder.",
        )
    ]
}

_INVENTORY_KEYS = ("total", "reserved", "min_unit", "max_unit", "step_size", "allocation_ratio")

Provider = TypeVar("Provider", NodeSpec, DeviceSpec, PoolSpec)


class ProviderEntry(NamedTuple):
    source: Path
    inventories: dict[str, Inventory]
    traits: tuple[str, ...]


class ProviderConfig:
    def __init__(self, entries: dict[str, ProviderEntry]) -> None:
        """`entries` are by name, by id, or under `EVERY_NODE`."""
        self._entries = entries

    def added_to(self, node: NodeSpec) -> NodeSpec:
        if not self._entries:
            return node
        node = self._extended(node)
        if node.devices or node.pools:
            devices, pools = map(self._extended, node.devices), map(self._extended, node.pools)
            node = replace(node, devices=tuple(devices), pools=tuple(pools))
        return node

    def check(self, nodes: Sequence[NodeSpec]) -> None:
        """Raise `InvalidInput` if the files contradict these nodes, and warn of entries that match nothing."""
        unused = dict(self._entries)
        for node in nodes if self._entries else ():
            providers: list[NodeSpec | DeviceSpec | PoolSpec] = [node, *node.devices, *node.pools]
            for provider in providers:
                keys = self._keys_of(provider)
                if len(keys) > 1:
                    files = " and ".join(sorted({str(self._entries[key].source) for key in keys}))
                    raise InvalidInput(f"{files}: {quoted(provider.name)} stands twice, by its name and by its UUID")
                for key in keys:
                    entry = self._entries[key]
                    unused.pop(key, None)
                    if both := entry.inventories.keys() & provider.inventories.keys():
                        raise InvalidInput(f"{entry.source}: {quoted(provider.name)} already has {min(both)}")
        unused.pop(EVERY_NODE, None)
        for key, entry in unused.items():
            event(LOG, "this agent has no such provider at present", logging.WARNING, file=entry.source, provider=key)

    def _keys_of(self, provider: NodeSpec | DeviceSpec | PoolSpec) -> list[str]:
        own = [provider.name] if isinstance(provider, PoolSpec) else dict.fromkeys((provider.id, provider.name))
        keys = [key for key in own if key in self._entries]
        return keys or ([EVERY_NODE] if isinstance(provider, NodeSpec) and EVERY_NODE in self._entries else [])

    def _extended(self, provider: Provider) -> Provider:
        if not (keys := self._keys_of(provider)):
            return provider
        entry = self._entries[keys[0]]
        return replace(
            provider,
            inventories=provider.inventories | entry.inventories | provider.inventories,
            traits=tuple(dict.fromkeys(provider.traits + entry.traits)),
        )


def read_provider_config(conf: cfg.ConfigOpts) -> ProviderConfig:
    """Raises `InvalidInput` that names the file and the fault."""
    entries: dict[str, ProviderEntry] = {}
    for path in _files(conf):
        data = read_yaml(path)
        try:
            for key, entry in _entries(data, path):
                if key in entries:
                    raise InvalidInput(f"{quoted(key)} already has an entry, in {entries[key].source}")
                entries[key] = entry
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {error.message}") from None
    return ProviderConfig(entries)


def _files(conf: cfg.ConfigOpts) -> list[Path]:
    if not (location := conf.compute.provider_config_location):
        return []
    folder = Path(conf.find_file(location) or location)
    try:
        paths = sorted(folder / name for name in os.listdir(folder) if not name.startswith("."))
    except NotADirectoryError:
        return [folder]
    except FileNotFoundError:
        if location != DEFAULT_FOLDER:
            event(LOG, "[compute] provider_config_location does not exist", logging.WARNING, folder=folder)
        return []
    except (OSError, ValueError) as error:
        raise InvalidInput(f"[compute] provider_config_location cannot be read: {error}") from None
    for path in paths:
        if path.suffix == ".yml":
            event(LOG, "ignored a file whose name does not end in .yaml", logging.WARNING, file=path)
    return [path for path in paths if path.suffix.lower() == ".yaml"]


def _entries(data: object, path: Path) -> Iterator[tuple[str, ProviderEntry]]:
    if data is None:
        event(LOG, "ignored an empty file", logging.WARNING, file=path)
        return
    file = _fields(data, "the file", ("meta", "providers"), path)
    version = str(_fields(file.get("meta", {}), "meta", ("schema_version",), path).get("schema_version", "")).strip()
    if not re.fullmatch(r"1(\.[0-9]+)?", version):
        raise InvalidInput(f"meta.schema_version must be 1.0 or a later 1.x, not {quoted(version or None)}")
    for written in _items(file.get("providers"), "providers"):
        provider = _fields(written, "a provider", ("identification", "inventories", "traits"), path)
        key = _identity(_fields(provider.get("identification", {}), "identification", ("uuid", "name")))
        inventories, traits = (
            _items(_fields(provider.get(part, {}), part, ("additional",), path).get("additional"), f"{part}.additional")
            for part in ("inventories", "traits")
        )
        if inventories or traits:
            yield (
                key,
                ProviderEntry(path, _inventories(inventories), tuple(_custom(trait, "trait") for trait in traits)),
            )
        else:
            event(LOG, "ignored an entry that adds nothing", logging.WARNING, file=path, provider=key)


def _fields(data: object, what: str, known: Collection[str], lenient_in: Path | None = None) -> dict[str, Any]:
    """The map with lower-case keys. With `lenient_in`, an unknown key is only a warning: later schemas may add keys."""
    if not isinstance(data, dict):
        raise InvalidInput(f"{what} must be a map with {' or '.join(known)}, not {quoted(data)}")
    fields = {str(key).strip().lower(): value for key, value in data.items() if value is not None}
    for key in sorted(fields.keys() - set(known)):
        problem = f"{what} has the unknown key {quoted(key)}{did_you_mean(key, known)}"
        if lenient_in is None:
            raise InvalidInput(problem)
        event(LOG, "ignored a key", logging.WARNING, file=lenient_in, cause=problem)
    return fields


def _items(data: object, what: str) -> list[Any]:
    """A single item may stand for a list of one."""
    if data is None or isinstance(data, list):
        return [item for item in data or () if item is not None]
    if not isinstance(data, dict | str):
        raise InvalidInput(f"{what} must be a list, not {quoted(data)}")
    return [data]


def _identity(fields: dict[str, Any]) -> str:
    if len(fields) != 1:
        raise InvalidInput("each provider needs an identification with either uuid or name")
    [(how, value)] = fields.items()
    text = str(value).strip()
    if text.upper() == EVERY_NODE:
        return EVERY_NODE
    if how == "name":
        return text
    try:
        return str(uuid.UUID(text))
    except ValueError:
        raise InvalidInput(f"identification.uuid must be a UUID or {EVERY_NODE}, not {quoted(value)}") from None


def _inventories(maps: Sequence[object]) -> dict[str, Inventory]:
    inventories: dict[str, Inventory] = {}
    for each in maps:
        if not isinstance(each, dict):
            raise InvalidInput(f"an inventory must be like CUSTOM_X: {{total: 4}}, not {quoted(each)}")
        if stray := [key for key in each if str(key).lower() in _INVENTORY_KEYS]:
            raise InvalidInput(f"{stray[0]} must be indented further than the name of its resource class")
        for written, fields in each.items():
            if (name := _custom(written, "resource class")) in inventories:
                raise InvalidInput(f"{name} stands twice for one provider")
            inventories[name] = _inventory(name, fields or {})
    return {name: inventory for name, inventory in inventories.items() if inventory.total}


def _inventory(name: str, data: object) -> Inventory:
    try:
        inventory = msgspec.convert(_fields(data, name, _INVENTORY_KEYS), Inventory, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{name}: {wire.reword_validation_error(str(error))}") from None
    if inventory.reserved > inventory.total:
        raise InvalidInput(f"{name} reserves more than its total")
    if inventory.min_unit > inventory.max_unit:
        raise InvalidInput(f"{name} has a min_unit above its max_unit")
    return replace(inventory, allocation_ratio=inventory.allocation_ratio or 1.0)


def _custom(written: object, what: str) -> str:
    name = str(written).strip().upper()
    if not is_custom(name):
        raise InvalidInput(f"{quoted(written)} is not a custom {what}: its name must be CUSTOM_ and then A-Z, 0-9 or _")
    return name
