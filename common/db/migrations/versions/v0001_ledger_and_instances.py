"""The ledger, the conductor's tables and the tokens."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS

revision = "0001"
down_revision = None

RECORD_TABLES = (
    "aggregates",
    "catalogues",
    "claims",
    "custom_classes",
    "custom_traits",
    "nodes",
    "providers",
    "pulses",
    "removals",
    "server_groups",
    "tombstones",
)


def upgrade() -> None:
    for name in RECORD_TABLES:
        _table(name, _key("id", sa.String(255)), _column("body", DOCUMENT))
    head = _table(
        "ledger_head",
        _key("id", sa.Integer()),
        _column("position", sa.BigInteger()),
        _column("mark", sa.String(32)),
    )
    op.bulk_insert(head, [{"id": 1, "position": 0, "mark": ""}])
    _table(
        "ledger_log",
        _key("position", sa.BigInteger()),
        _column("previous", sa.String(32)),
        _column("mark", sa.String(32)),
        sa.Column("body", DOCUMENT),
    )
    _table(
        "instances",
        _key("id", sa.String(36)),
        _column("project", sa.String(255)),
        _column("name", sa.String(255)),
        _column("version", sa.BigInteger()),
        sa.Column("batch", sa.String(36)),
        sa.Column("due_at", sa.Double()),
        _column("body", DOCUMENT),
        sa.UniqueConstraint("name", "project", name="instances_name"),
        sa.Index("instances_batch", "batch"),
        sa.Index("instances_due_at", "due_at"),
    )
    _table(
        "instance_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        _column("instance", sa.String(36)),
        _column("project", sa.String(255)),
        _column("name", sa.String(255)),
        _column("body", DOCUMENT),
        sa.Index("instance_events_instance", "instance"),
        sa.Index("instance_events_name", "name"),
    )
    _table("flavors", _key("name", sa.String(255)), _column("body", DOCUMENT))
    _table(
        "tokens",
        _key("name", sa.String(255)),
        _column("digest", sa.String(64)),
        _column("role", sa.String(16)),
        _column("project", sa.String(255)),
        _column("created_at", sa.Double()),
        sa.UniqueConstraint("digest", name="tokens_digest"),
    )


def _table(name: str, *parts: sa.schema.SchemaItem) -> sa.Table:
    return op.create_table(name, *parts, **TABLE_OPTIONS)


def _key(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _column(name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)
