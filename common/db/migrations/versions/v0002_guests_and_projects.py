"""Indexes instances, stores guests' configs and large fields apart, and adds quotas, queue, plans and refusals."""

import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS

revision = "0002"
down_revision = "0001"

PAGE = 1000
PAGE_CHARACTERS = 16_000_000
MAX_INLINE_BYTES = 2048
COLUMNS = {
    "instances": ("node", "former_node", "awaited_node", "awaited_mark", "state", "ends_at"),
    "instance_events": ("details",),
}
INDEXES = {
    "instances_node": ("instances", ["node"]),
    "instances_former_node": ("instances", ["former_node"]),
    "instances_awaited": ("instances", ["awaited_node", "awaited_mark"]),
    "instances_project_due_at": ("instances", ["project", "due_at"]),
    "instances_project": ("instances", ["project", "id"]),
    "instances_state": ("instances", ["state", "id"]),
    "instances_ends_at": ("instances", ["ends_at"]),
    "usage_records_ended_at": ("usage_records", ["ended_at"]),
    "usage_records_project": ("usage_records", ["project", "ended_at"]),
    "refusals_refused_at": ("refusals", ["refused_at"]),
    "event_details_last_event": ("event_details", ["last_event"]),
}
TABLES = {
    "guest_configs": ("users", sa.Integer),
    "instance_parts": ("users", sa.Integer),
    "event_details": ("last_event", sa.BigInteger),
    "refusals": ("refused_at", sa.Double),
}
"""Each has an id, this number, and a body."""
LEDGER_TABLES = ("quotas", "shares", "waiting_requests", "holds", "evictions", "plan_holds")
LARGE_FIELDS = ("resources", "extra_specs", "image_properties", "hints", "avoid", "force")

_INSTANCES = sa.table("instances", *map(sa.column, ("id", "body", "node", "former_node", "state")))
_PARTS = sa.table("instance_parts", *map(sa.column, ("id", "users", "body")))


def upgrade() -> None:
    # MariaDB commits each change of a table by itself, so an upgrade that was cut short may have made some.
    inspector = sa.inspect(op.get_bind())
    for table, names in COLUMNS.items():
        present = {each["name"] for each in inspector.get_columns(table)}
        for name in (name for name in names if name not in present):
            op.add_column(table, sa.Column(name, sa.Double() if name == "ends_at" else sa.String(36)))
    for table, definitions in _new_tables():
        if not inspector.has_table(table):
            op.create_table(table, *definitions, **TABLE_OPTIONS)
    indexed = {table for table, _ in INDEXES.values()}
    indexes = {each["name"] for table in indexed for each in inspector.get_indexes(table)}
    for name, (table, columns) in INDEXES.items():
        if name not in indexes:
            op.create_index(name, table, columns)
    _fill(op.get_bind())


def _new_tables() -> Iterator[tuple[str, list[sa.Column[Any]]]]:
    def required(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
        return sa.Column(name, kind, nullable=False)

    for table, (number, kind) in TABLES.items():
        key = sa.Column("id", sa.String(36), primary_key=True)
        yield table, [key, required(number, kind()), required("body", DOCUMENT)]
    for table in LEDGER_TABLES:
        yield table, [sa.Column("id", sa.String(255), primary_key=True), required("body", DOCUMENT)]
    yield (
        "documents",
        [
            sa.Column("kind", sa.String(36), primary_key=True),
            sa.Column("id", sa.String(64), primary_key=True),
            required("mark", sa.String(36)),
            required("active", sa.Boolean()),
            required("body", DOCUMENT),
        ],
    )
    yield (
        "usage_records",
        [
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
            required("project", sa.String(255)),
            required("preemptible", sa.Boolean()),
            required("resource", sa.String(255)),
            required("amount", sa.BigInteger()),
            required("began_at", sa.Double()),
            required("ended_at", sa.Double()),
        ],
    )


def _fill(connection: sa.Connection) -> None:
    update = _INSTANCES.update().where(_INSTANCES.c.id == sa.bindparam("key"))
    parts = _Parts(connection)
    for keys in _pages(connection):
        rows = connection.execute(sa.select(_INSTANCES.c.id, _INSTANCES.c.body).where(_INSTANCES.c.id.in_(keys)))
        instances = {key: json.loads(body) for key, body in rows}
        connection.execute(update, [{"key": key, **_indexed(each)} for key, each in instances.items()])
        if shortened := [{"key": k, "body": _json(each)} for k, each in instances.items() if parts.take_from(each)]:
            connection.execute(update, shortened)
    parts.write_users()


def _pages(connection: sa.Connection) -> Iterator[list[str]]:
    """The ids of all instances, in pages of a bounded size."""
    sizes = sa.select(_INSTANCES.c.id, sa.func.length(_INSTANCES.c.body)).order_by(_INSTANCES.c.id).limit(PAGE)
    marker = ""
    while rows := connection.execute(sizes.where(_INSTANCES.c.id > marker)).all():
        keys, size = list[str](), 0
        for key, length in rows:
            keys.append(key)
            if (size := size + length) >= PAGE_CHARACTERS or key == rows[-1].id:
                yield keys
                keys, size = [], 0
        marker = rows[-1].id


def _indexed(instance: dict[str, Any]) -> dict[str, str | None]:
    former = instance.get("move", {}).get("former", {})
    return {"node": instance.get("home", {}).get("node"), "former_node": former.get("node"), "state": instance["state"]}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class _Parts:
    """Moves large fields to `instance_parts`, where equal ones share a row."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._keys: dict[bytes, str] = {}
        self._users = Counter[str]()

    def take_from(self, instance: dict[str, Any]) -> bool:
        """Returns whether the instance had any."""
        placings = {"placing.": instance["placing"], "move.placing.": instance.get("move", {}).get("placing", {})}
        fields = [(prefix, owner, name) for prefix, owner in placings.items() for name in LARGE_FIELDS]
        shared = {}
        for prefix, owner, name in [*fields, ("", instance, "explanation"), ("", instance, "reason")]:
            if name in owner and len(body := _json(owner[name]).encode()) > MAX_INLINE_BYTES:
                shared[prefix + name] = self._key_of(body), len(body)
                del owner[name]
        if shared:
            instance["shared"] = {path: {"key": key, "size": size} for path, (key, size) in shared.items()}
            self._users.update({key for key, _ in shared.values()})
        return bool(shared)

    def write_users(self) -> None:
        for key, users in self._users.items():
            self._connection.execute(_PARTS.update().where(_PARTS.c.id == key).values(users=users))

    def _key_of(self, body: bytes) -> str:
        if (digest := hashlib.sha256(body).digest()) not in self._keys:
            self._keys[digest] = str(uuid.uuid4())
            self._connection.execute(_PARTS.insert(), {"id": self._keys[digest], "users": 0, "body": body.decode()})
        return self._keys[digest]
