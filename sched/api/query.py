"""The query string, and the small languages in which it asks for amounts, traits and aggregates."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.resources import Amounts
from roost.common.shape import Need
from roost.common.wire import MAX_AMOUNT
from roost.sched.api.fields import check_uuid

MAX_PARAMETERS = 512
MAX_CLASSES = 64
"""The most resource classes in one `resources` parameter."""

_AMOUNT = re.compile(r"\s*([^:]*):\s*([0-9]{1,10})\s*")


class Query:
    """A parsed query string. If a single-valued parameter is repeated, the last value counts."""

    def __init__(self, text: str, version: int) -> None:
        self.version = version
        self.values: dict[str, list[str]] = {}
        try:
            pairs = parse_qsl(text, keep_blank_values=True, errors="strict", max_num_fields=MAX_PARAMETERS)
        except ValueError:
            raise InvalidInput(f"the query must be in UTF-8, with at most {MAX_PARAMETERS} parameters") from None
        for key, value in pairs:
            self.values.setdefault(key, []).append(value)

    def allow(self, since: Mapping[str, int]) -> None:
        for key in self.values:
            if key not in since:
                raise InvalidInput(f"unknown parameter {quoted(key)}{did_you_mean(key, since)}")
            self._needs(since[key], f"the parameter {key}")

    def get(self, key: str) -> str | None:
        return self.values[key][-1] if key in self.values else None

    def first(self, key: str) -> str | None:
        """The first value. Placement takes the first for `limit` and `group_policy`."""
        return self.values[key][0] if key in self.values else None

    def uuid(self, key: str) -> str | None:
        text = self.get(key)
        return None if text is None else check_uuid(text.strip(), key)

    def amounts(self, key: str) -> Amounts:
        amounts = {}
        for item in self.values[key][-1].split(",") if key in self.values else ():
            match = _AMOUNT.fullmatch(item)
            if not match or not 1 <= int(match[2]) <= MAX_AMOUNT:
                raise InvalidInput(
                    f"{key} must be like VCPU:2,MEMORY_MB:512, with amounts from 1 to {MAX_AMOUNT}, "
                    f"and has {quoted(item)}"
                )
            amounts[match[1]] = int(match[2])
        if len(amounts) > MAX_CLASSES:
            raise InvalidInput(f"{key} may name at most {MAX_CLASSES} resource classes")
        return amounts

    def traits(self, key: str) -> Need:
        """`A,!B` is A and not B; `in:A,B` is A or B."""
        wanted: list[frozenset[str]] = []
        unwanted: set[str] = set()
        values = self.values.get(key, [])
        for value in values if self.version >= 39 else values[-1:]:
            names = [name.strip() for name in value.removeprefix("in:").split(",")]
            barred = {name.lstrip("!") for name in names if name.startswith("!")}
            if not all(names) or not all(barred):
                raise InvalidInput(f"{key} has an empty trait in {quoted(value)}")
            if not value.startswith("in:"):
                wanted += [frozenset([name]) for name in names if not name.startswith("!")]
            elif barred:
                raise InvalidInput(f"{key} cannot forbid a trait after in:, as {quoted(value)} does")
            else:
                self._needs(39, f"in: in {key}")
                wanted.append(frozenset(names))
            unwanted |= barred
        if unwanted:
            self._needs(22, "a forbidden trait")
        return Need(tuple(dict.fromkeys(wanted)), frozenset(unwanted))

    def aggregates(self, key: str) -> Need:
        """Each value is `A` or `in:A,B`. A leading `!` forbids those aggregates."""
        wanted: list[frozenset[str]] = []
        unwanted: set[str] = set()
        values = self.values.get(key, [])
        if len(values) > 1:
            self._needs(24, f"more than one {key}")
        for value in values:
            text = value.removeprefix("!")
            if "," in text and not text.startswith("in:"):
                raise InvalidInput(f"a list in {key} must start with in: or !in:, and {quoted(value)} does not")
            ids = frozenset(check_uuid(each, f"an aggregate in {key}") for each in text.removeprefix("in:").split(","))
            if text == value:
                wanted.append(ids)
            else:
                self._needs(32, "a forbidden aggregate")
                unwanted |= ids
        return Need(tuple(dict.fromkeys(wanted)), frozenset(unwanted))

    def _needs(self, version: int, what: str) -> None:
        if self.version < version:
            raise InvalidInput(f"{what} needs microversion 1.{version}, and the request is in 1.{self.version}")
