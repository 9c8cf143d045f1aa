"""Parses amounts, extra specs and image properties into a shape. Namespaces that it does not know pass through."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache

from roost.common.errors import InvalidInput, TooLarge, did_you_mean, quoted
from roost.common.names import DISK_GB, MEMORY_MB, PCPU, VCPU, check_trait
from roost.common.shape.hardware import Hardware, is_on, read_hardware, text_of
from roost.common.shape.layout import Groups, lay_out
from roost.common.shape.model import Affinity, Need, RequestGroup, Shape
from roost.common.shape.operators import check_operator
from roost.common.shape.values import as_text, bad_value, one_of, resource_class, whole

MAX_GROUPS = 64
MAX_CONDITIONS = 100
"""The scheduler evaluates each new resource class, trait or capability for every node, while other requests wait."""

_Pairs = tuple[tuple[str, str], ...]

_GROUP_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]*):(.*)", re.DOTALL)
_MAX_SUFFIX = 64
ALIAS_KEY = "pci_passthrough:alias"


def parse_shape(
    resources: Mapping[str, int], extra_specs: Mapping[str, object], image_properties: Mapping[str, object] = {}
) -> Shape:
    """Raises `InvalidInput` that names the key and the value. Equal input gives the same object."""
    return _parse(tuple(resources.items()), _pairs(extra_specs), _pairs(image_properties))


def _pairs(properties: Mapping[str, object]) -> _Pairs:
    return tuple((key.strip(), as_text(value)) for key, value in properties.items()) if properties else ()


@lru_cache(maxsize=1024)
def _parse(resources: tuple[tuple[str, int], ...], spec_pairs: _Pairs, image_pairs: _Pairs) -> Shape:
    specs, image = dict(spec_pairs), dict(image_pairs)
    for key, text in specs.items():
        check_operator(key, text)
    hardware = read_hardware(specs, image)
    amounts, flavor_vcpus = _amounts(dict(resources), specs)
    amounts[""].update(_implied_amounts(hardware))
    layout = lay_out(amounts, hardware, flavor_vcpus)
    image_traits = [pair for pair in image_pairs if pair[0].startswith("trait:")]
    traits = _traits([*spec_pairs, *image_traits, *((f"trait:{t}", "required") for t in _implied_traits(hardware))])
    groups = tuple(
        RequestGroup(suffix, {n: a for n, a in amounts.get(suffix, {}).items() if a}, traits.get(suffix, Need()))
        for suffix in {**amounts, **traits}
    )
    aliases = _aliases(specs)
    if len(groups) + sum(count for _, count in aliases) > MAX_GROUPS:
        raise TooLarge(f"a shape may have at most {MAX_GROUPS} request groups, counting one for each PCI device")
    _check_conditions(groups, specs)
    if not aliases and not any(group.resources for group in groups):
        raise InvalidInput("the shape asks for no resources: give at least one amount above 0")
    affinity = text_of(hardware, "pci_numa_affinity_policy")
    return Shape(
        tuple(group for group in groups if group.resources or group.traits or not group.suffix),
        isolate=one_of("group_policy", specs.get("group_policy", "none"), ("none", "isolate")) == "isolate",
        specs=specs,
        numa=layout,
        affinity=Affinity(affinity) if affinity else None,
        aliases=aliases,
    )


def _check_conditions(groups: tuple[RequestGroup, ...], specs: Mapping[str, str]) -> None:
    conditions: set[object] = {key for key in specs if key.startswith("capabilities:")}
    for group in groups:
        conditions.update(group.resources, group.traits.any_of, group.traits.none_of)
    if len(conditions) > MAX_CONDITIONS:
        raise TooLarge(f"a shape may name at most {MAX_CONDITIONS} resource classes, traits and capabilities together")


def _group_key(key: str, what: str) -> tuple[str, str] | None:
    """The suffix and the name in a key such as `resources1:VGPU`."""
    match = _GROUP_KEY.fullmatch(key)
    if not match or match[1] != what:
        return None
    if len(match[2]) > _MAX_SUFFIX:
        raise InvalidInput(f"the group in {quoted(key)} has a name of over {_MAX_SUFFIX} characters")
    return match[2], match[3]


def _named(key: str, check: Callable[[str], str], name: str) -> str:
    try:
        return check(name.strip())
    except InvalidInput as error:
        raise InvalidInput(f"{quoted(key)}: {error.message}") from None


def _amounts(resources: Mapping[str, int], specs: Mapping[str, str]) -> tuple[Groups, int]:
    """The amounts of each group, and the flavor's own VCPU amount if a `resources:PCPU` extra spec replaces it."""
    plain = {resource_class(name): whole(name, str(amount)) for name, amount in resources.items()}
    groups: Groups = {"": {}}
    for key, text in specs.items():
        if parts := _group_key(key, "resources"):
            groups.setdefault(parts[0], {})[_named(key, resource_class, parts[1])] = whole(key, text)
    stated = {name for amounts in groups.values() for name in amounts}
    pins = VCPU not in stated and any(amounts.get(PCPU) for amounts in groups.values())
    flavor_vcpus = plain.pop(VCPU, 0) if pins else 0
    replaced = stated & {VCPU, MEMORY_MB, DISK_GB}
    groups[""] = {name: amount for name, amount in plain.items() if name not in replaced} | groups[""]
    return groups, flavor_vcpus


def _traits(pairs: list[tuple[str, str]]) -> dict[str, Need]:
    """The traits of each request group, by suffix. A key such as `trait:A,B` requires either trait, or forbids both."""
    required: dict[str, dict[frozenset[str], str]] = {}
    forbidden: dict[str, set[str]] = {}
    for key, text in pairs:
        if parts := _group_key(key, "trait"):
            names = frozenset(_named(key, check_trait, name) for name in parts[1].split(","))
            if one_of(key, text, ("required", "forbidden")) == "required":
                required.setdefault(parts[0], {})[names] = key
            else:
                forbidden.setdefault(parts[0], set()).update(names)
    for suffix, choices in required.items():
        for names, key in choices.items():
            if names <= forbidden.get(suffix, set()):
                raise InvalidInput(f"{key} is both required and forbidden")
    return {
        suffix: Need(tuple(required.get(suffix, ())), frozenset(forbidden.get(suffix, ())))
        for suffix in {**required, **forbidden}
    }


def _implied_amounts(hardware: Hardware) -> dict[str, int]:
    labels = re.findall(r"\w+", text_of(hardware, "pmem").upper())
    amounts = dict(Counter(f"CUSTOM_PMEM_NAMESPACE_{label}" for label in labels))
    return amounts | ({"MEM_ENCRYPTION_CONTEXT": 1} if is_on(hardware, "mem_encryption") else {})


def _implied_traits(hardware: Hardware) -> list[str]:
    if not (version := text_of(hardware, "tpm_version")):
        return []
    model = text_of(hardware, "tpm_model") or "tpm-tis"
    return [f"COMPUTE_SECURITY_TPM_{version.replace('.', '_')}", f"COMPUTE_SECURITY_TPM_{model[4:].upper()}"]


def _aliases(specs: Mapping[str, str]) -> tuple[tuple[str, int], ...]:
    for key in specs:
        if key.startswith("pci_passthrough:") and key != ALIAS_KEY:
            raise InvalidInput(f"unknown extra spec {quoted(key)}{did_you_mean(key, [ALIAS_KEY])}")
    counts = Counter[str]()
    for part in filter(str.strip, specs.get(ALIAS_KEY, "").split(",")):
        if not (match := re.fullmatch(r"([^:]*[^:\s])\s*:\s*([0-9]{1,9})", part.strip())):
            raise bad_value(ALIAS_KEY, specs[ALIAS_KEY], "a list of aliases and counts such as a:1, b:2")
        counts[match[1]] += int(match[2])
    return tuple((+counts).items())
