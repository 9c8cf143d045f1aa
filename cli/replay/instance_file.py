"""Instance files: what is on each node, for plans that need no daemon."""

from pathlib import Path
from typing import NamedTuple

from roost.cli.replay.shape_table import Form, ShapeRow, TraceShape, read_table
from roost.common import wire
from roost.common.errors import InvalidInput, TooLarge, quoted
from roost.common.names import derive_id
from roost.common.planning.problems import MAX_INSTANCES_PLANNED
from roost.common.requests import Group
from roost.common.resources import Kind
from roost.common.wire import Text, Value

FORM = Form(
    ("node",),
    ("name", "project", "kind", "zone", "pool", "group", "policy", "domain", "max_per_node", "immovable", "load"),
)
_NOT_SHARED = ("node", "name", "load")


class InstanceTraits(Value, frozen=True):
    """What rows have in common, beside their shape."""

    project: Text = ""
    kind: Kind | None = None
    zone: Text = ""
    pool: Text = ""
    group: Group | None = None
    immovable: bool = False


class InstanceRow(NamedTuple):
    line: int
    name: str
    node: str
    shape: TraceShape
    traits: InstanceTraits
    load: float | None


def read_instances(path: str | Path) -> list[InstanceRow]:
    """Raises `InvalidInput` that names the file, the line and the fault."""
    return read_table(path, FORM, _Reader().parse)


class _Reader:
    def __init__(self) -> None:
        self._count = 0
        self._traits: dict[tuple[str, ...], InstanceTraits] = {}
        self._groups: dict[str, Group] = {}
        self._names: set[tuple[str, str]] = set()

    def parse(self, row: ShapeRow) -> InstanceRow:
        self._count += 1
        if self._count > MAX_INSTANCES_PLANNED:
            raise TooLarge(f"a plan takes at most {MAX_INSTANCES_PLANNED} instances")
        if not row.cells["node"]:
            raise InvalidInput("it names no node")
        key = tuple(text for name, text in row.cells.items() if name not in _NOT_SHARED)
        if key not in self._traits:
            self._traits[key] = self._traits_of(row)
        name, load = row.cells.get("name") or str(self._count), row.number("load") if row.cells.get("load") else None
        if (self._traits[key].project, name) in self._names:
            raise InvalidInput(f"the name {quoted(name)} stands twice in one project")
        self._names.add((self._traits[key].project, name))
        return InstanceRow(row.line, name, row.cells["node"], row.shape, self._traits[key], load)

    def _traits_of(self, row: ShapeRow) -> InstanceTraits:
        fields: dict[str, object] = {name: row.cells.get(name, "") for name in ("project", "zone", "pool")}
        fields |= {"kind": row.cells.get("kind", "").lower() or None, "immovable": row.truth("immovable")}
        return wire.parse(fields | {"group": self._group(row)}, InstanceTraits, "the row")

    def _group(self, row: ShapeRow) -> Group | None:
        """A group's first row has its policy. Later rows may leave that out."""
        if not (name := row.cells.get("group")):
            if row.cells.get("policy"):
                raise InvalidInput("it has a policy, and no group")
            return None
        key = derive_id("group", row.cells.get("project", ""), name)
        if not (policy := row.cells.get("policy")):
            if key not in self._groups:
                raise InvalidInput(f"the group {quoted(name)} needs a policy, such as anti-affinity")
            return self._groups[key]
        first = self._groups.get(key)
        fields = {
            "id": key,
            "name": name,
            "policy": policy.lower().replace("_", "-").replace(" ", "-"),
            "domain": row.cells.get("domain") or (first and first.domain),
            "max_server_per_host": row.whole("max_per_node", str(first.max_server_per_host if first else 1)),
        }
        group = wire.parse(fields, Group, "the group")
        if self._groups.setdefault(key, group) != group:
            raise InvalidInput(f"the group {quoted(name)} has another policy in an earlier row")
        return group
