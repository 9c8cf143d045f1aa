"""The table of instances' large fields, such as long hints. What a batch shares is stored, and held in memory, once.

An instance's row holds its **outline**: the instance with those fields emptied, and with the keys of their rows in
`Instance.shared`. A part never changes, and goes with the last instance that has it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from roost.common import wire
from roost.common.chunks import chunks
from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS
from roost.common.names import random_id
from roost.common.requests import Explanation, Hints, NodeNames, Properties, Resources
from roost.conductor.state.instance import Instance, SharedPart

MAX_INLINE_BYTES = 2048

METADATA = sa.MetaData()
PARTS = sa.Table(
    "instance_parts",
    METADATA,
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("users", sa.Integer(), nullable=False),
    sa.Column("body", DOCUMENT, nullable=False),
    **TABLE_OPTIONS,
)

_OF_PLACING: dict[str, tuple[Any, object]] = {
    "resources": (Resources, {}),
    "extra_specs": (Properties, {}),
    "image_properties": (Properties, {}),
    "hints": (Hints, {}),
    "avoid": (NodeNames, ()),
    "force": (NodeNames, ()),
}
_FIELDS = {
    "explanation": (Explanation, None),
    "reason": (str, None),
    "log": (str, ""),
    **{f"{owner}.{name}": each for owner in ("placing", "move.placing") for name, each in _OF_PLACING.items()},
}
"""The type and the empty value of each field that can be large, by its path."""
SHOWN = frozenset({"explanation", "reason", "placing.resources", "placing.extra_specs"})
"""The paths of those that an `InstanceView` has."""
ALL = frozenset(_FIELDS)


class NewParts:
    """Collects the parts that one transaction is to write. Equal values become one part."""

    def __init__(self) -> None:
        self._by_identity: dict[int, tuple[object, SharedPart | None]] = {}
        self._by_body: dict[bytes, SharedPart] = {}

    def name_in(self, new: Instance, old: Instance | None = None) -> Instance:
        """`new`, with a part for each large field. It keeps those of `old` whose values it still has."""
        kept = values_of(old) if old and old.shared else []
        shared = {}
        for path, value in _fields(new):
            same = (part for part, held in kept if held is value or held == value)
            if part := (next(same, None) if kept else None) or self._part(path, value):
                shared[path] = part
        return new if shared == new.shared else replace(new, shared=shared)

    def write(self, db: sa.Connection, changes: Iterable[tuple[Instance | None, Instance | None]]) -> None:
        gained, lost = Counter[str](), Counter[str]()
        for old, new in changes:
            if (old and old.shared) or (new and new.shared):
                gained.update(_keys(new) - _keys(old))
                lost.update(_keys(old) - _keys(new))
        for body, part in self._by_body.items():
            if users := gained[part.key]:
                db.execute(PARTS.insert(), {"id": part.key, "users": users, "body": body.decode()})
        for key, count in sorted(lost.items()):
            db.execute(PARTS.update().where(PARTS.c.id == key).values(users=PARTS.c.users - count))
            db.execute(PARTS.delete().where(PARTS.c.id == key, PARTS.c.users <= 0))

    def _part(self, path: str, value: object) -> SharedPart | None:
        if id(value) not in self._by_identity:
            body = msgspec.json.encode(value)
            if len(body) > MAX_INLINE_BYTES and body not in self._by_body:
                wire.decode(body, _FIELDS[path][0], f"the instance's {path}")
                self._by_body[body] = SharedPart(random_id(), len(body))
            self._by_identity[id(value)] = value, self._by_body.get(body)
        return self._by_identity[id(value)][1]


def outline_of(instance: Instance) -> Instance:
    return with_fields(instance, {path: _FIELDS[path][1] for path in instance.shared}) if instance.shared else instance


def values_of(instance: Instance) -> list[tuple[SharedPart, object]]:
    """Each part of a stored instance, with its value. It raises for an outline, which must never be written back."""
    values = dict(_fields(instance))
    return [(part, values[path]) for path, part in instance.shared.items()]


def with_fields(instance: Instance, values: Mapping[str, object]) -> Instance:
    for path, value in values.items():
        instance = _with(instance, path.split("."), value)
    return instance


def read(db: sa.Connection, paths: Mapping[str, str]) -> dict[str, object]:
    """The values of those parts that still exist. `paths` has, for each key, the path of a field that it fills."""
    query = sa.select(PARTS.c.id, PARTS.c.body)
    rows = (row for some in chunks(list(paths)) for row in db.execute(query.where(PARTS.c.id.in_(some))))
    return {key: msgspec.json.decode(body, type=_FIELDS[paths[key]][0]) for key, body in rows}


def count_within(outlines: Sequence[Instance], max_bytes: int, paths: Collection[str] = ALL) -> int:
    """How many of the first outlines have parts of at most `max_bytes` in all. One always fits."""
    keys, size = set(), 0
    for index, outline in enumerate(outlines):
        for path, part in outline.shared.items():
            if path in paths and part.key not in keys:
                keys.add(part.key)
                size += part.size
        if size > max_bytes:
            return max(index, 1)
    return len(outlines)


def _fields(instance: Instance) -> Iterator[tuple[str, object]]:
    """Those that can be large, and are not empty."""
    if instance.explanation:
        yield "explanation", instance.explanation
    if instance.reason:
        yield "reason", instance.reason
    if instance.log:
        yield "log", instance.log
    for owner, placing in (("placing", instance.placing), ("move.placing", instance.move and instance.move.placing)):
        for name in _OF_PLACING if placing else ():
            if value := getattr(placing, name):
                yield f"{owner}.{name}", value


def _keys(instance: Instance | None) -> set[str]:
    return {part.key for part in instance.shared.values()} if instance else set()


def _with(struct: Any, path: Sequence[str], value: object) -> Any:
    name, *rest = path
    return replace(struct, **{name: _with(getattr(struct, name), rest, value) if rest else value})
