"""A shape: amounts and extra specs, parsed into what providers must have."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from roost.common.errors import InvalidInput, quoted
from roost.common.names import check_class, check_trait
from roost.common.resources import Amounts
from roost.common.wire import MAX_AMOUNT

MAX_GROUPS = 64

_GROUP_KEY = re.compile(r"(resources|trait)([a-zA-Z0-9_-]{0,64}):(.*)", re.DOTALL)


@dataclass(frozen=True)
class Need:
    """A set of names to have and to lack, for traits and aggregates alike."""

    any_of: tuple[frozenset[str], ...] = ()
    """At least one name from each of these sets."""
    none_of: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.any_of or self.none_of)

    def met_by(self, names: Mapping[str, object] | frozenset[str] | set[str]) -> bool:
        return not any(name in names for name in self.none_of) and all(
            any(name in names for name in choices) for choices in self.any_of
        )


@dataclass(frozen=True)
class RequestGroup:
    """Amounts that belong together. One provider serves a named group; several may serve the unnamed one."""

    suffix: str
    resources: Amounts
    traits: Need = Need()
    aggregates: Need = Need()
    in_tree: str | None = None


@dataclass(frozen=True, eq=False)
class Shape:
    groups: tuple[RequestGroup, ...]
    isolate: bool = False
    """No two named groups share a provider."""
    root_traits: Need = Need()
    same_subtree: tuple[frozenset[str], ...] = ()
    """Sets of suffixes. In each, one group's provider is an ancestor of all the others'."""
    specs: Mapping[str, str] = field(default_factory=dict)
    """Every extra spec, as text."""

    @cached_property
    def totals(self) -> Amounts:
        total: Amounts = {}
        for group in self.groups:
            for name, amount in group.resources.items():
                total[name] = total.get(name, 0) + amount
        return total


def parse_shape(resources: Mapping[str, int], extra_specs: Mapping[str, object]) -> Shape:
    """Raises `InvalidInput` that names the key and the value. Equal input gives the same object."""
    return _parse(tuple(resources.items()), tuple((key, as_text(v)) for key, v in extra_specs.items()))


def as_text(value: object) -> str:
    """A value as its author wrote it, before YAML or JSON gave it a type."""
    return str(value).lower() if isinstance(value, bool) else str(value).strip()


@lru_cache(maxsize=1024)
def _parse(resources: tuple[tuple[str, int], ...], specs: tuple[tuple[str, str], ...]) -> Shape:
    amounts = {"": {check_class(name): _amount(name, str(amount)) for name, amount in resources}}
    required: dict[str, list[frozenset[str]]] = {}
    forbidden: dict[str, set[str]] = {}
    for key, value in specs:
        if not (match := _GROUP_KEY.fullmatch(key)):
            continue
        what, suffix, name = match.groups()
        amounts.setdefault(suffix, {})
        if what == "resources":
            amounts[suffix][check_class(name)] = _amount(key, value)
        elif value == "required":
            required.setdefault(suffix, []).append(frozenset([check_trait(name)]))
        elif value == "forbidden":
            forbidden.setdefault(suffix, set()).add(check_trait(name))
        else:
            raise InvalidInput(f"{key} must be required or forbidden, not {quoted(value)}")
    if len(amounts) > MAX_GROUPS:
        raise InvalidInput(f"a shape may have at most {MAX_GROUPS} request groups")
    groups = tuple(
        RequestGroup(
            suffix,
            {name: amount for name, amount in wanted.items() if amount},
            Need(tuple(required.get(suffix, ())), frozenset(forbidden.get(suffix, ()))),
        )
        for suffix, wanted in amounts.items()
    )
    if not any(group.resources for group in groups):
        raise InvalidInput("the shape asks for no resources: give at least one amount above 0")
    texts = dict(specs)
    policy = texts.get("group_policy", "none")
    if policy not in ("none", "isolate"):
        raise InvalidInput(f"group_policy must be none or isolate, not {quoted(policy)}")
    return Shape(groups, isolate=policy == "isolate", specs=texts)


def _amount(key: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > MAX_AMOUNT:
        raise InvalidInput(f"{key} must be a whole number from 0 to {MAX_AMOUNT}, not {quoted(text)}")
    return int(text)
