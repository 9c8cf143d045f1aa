"""The table of instances, and how an instance becomes a row of it."""

import functools
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from roost.common import wire
from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS
from roost.common.errors import InvalidInput
from roost.conductor.state import usage
from roost.conductor.state.instance import Instance, has_work
from roost.conductor.state.shared_parts import outline_of

LEASE_S = 10.0
"""How long other conductors leave an instance to the conductor that last wrote it."""
PARKED = 1e15
"""The `due_at` of an instance whose only work waits for a fenced node."""
TOMBSTONED = "/"
"""Prefix of a tombstoned instance's stored name. No valid name contains it, so the old name can be reused."""
_MAX_CACHED_LENGTH = 4096

METADATA = sa.MetaData()
INSTANCES = sa.Table(
    "instances",
    METADATA,
    sa.Column("id", sa.String(36), primary_key=True),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("name", sa.String(255), nullable=False),
    sa.Column("version", sa.BigInteger(), nullable=False),
    sa.Column("batch", sa.String(36)),
    sa.Column("due_at", sa.Double()),
    sa.Column("body", DOCUMENT, nullable=False),
    sa.Column("node", sa.String(36)),
    sa.Column("former_node", sa.String(36)),
    sa.Column("awaited_node", sa.String(36)),
    sa.Column("awaited_mark", sa.String(36)),
    sa.Column("state", sa.String(36)),
    sa.Column("ends_at", sa.Double()),
    sa.UniqueConstraint("name", "project", name="instances_name"),
    sa.Index("instances_batch", "batch"),
    sa.Index("instances_due_at", "due_at"),
    sa.Index("instances_node", "node"),
    sa.Index("instances_former_node", "former_node"),
    sa.Index("instances_awaited", "awaited_node", "awaited_mark"),
    sa.Index("instances_project_due_at", "project", "due_at"),
    sa.Index("instances_project", "project", "id"),
    sa.Index("instances_state", "state", "id"),
    sa.Index("instances_ends_at", "ends_at"),
    **TABLE_OPTIONS,
)


def first_version(instance: Instance, now: float) -> Instance:
    return replace(instance, created_at=now, changed_at=now, begun_at=now, held_since=now if instance.home else None)


def next_version(old: Instance, new: Instance, now: float) -> Instance:
    begins = new.state.busy and (not old.state.busy or new.operation is not old.operation)
    if usage.is_new_stretch(old, new):
        new = replace(new, held_since=now if new.home else None, started_at=new.started_at if old.home else now)
    elif new.home and new.held_since is None:
        new = replace(new, held_since=usage.held_since(old))
    return replace(new, version=old.version + 1, changed_at=now, begun_at=now if begins else new.begun_at)


def due_at(instance: Instance, now: float) -> float | None:
    return now + LEASE_S if has_work(instance) else PARKED if instance.drops else None


def encode(instance: Instance) -> str:
    return msgspec.json.encode(outline_of(instance)).decode()


def decode(body: str) -> Instance:
    return _decode_recent(body) if len(body) <= _MAX_CACHED_LENGTH else _decode_recent.__wrapped__(body)


@functools.lru_cache(maxsize=4096)
def _decode_recent(body: str) -> Instance:
    """Callers poll the instances that were just written, and checking a row's fields costs more than fetching it."""
    return msgspec.json.decode(body, type=Instance)


def row_of(instance: Instance, body: str, now: float) -> dict[str, Any]:
    try:
        decode(body)  # an undecodable row would fail every listing and sweep
    except msgspec.ValidationError as error:
        raise InvalidInput(f"the instance: {wire.reword_validation_error(str(error))}") from None
    return {
        "id": instance.id,
        "project": instance.project,
        "name": TOMBSTONED + instance.id if instance.tombstoned else instance.name,
        "version": instance.version,
        "batch": instance.batch,
        "due_at": due_at(instance, now),
        "body": body,
        "node": instance.home.node if instance.home else None,
        "former_node": instance.move.former.node if instance.move and instance.move.former else None,
        "awaited_node": None,
        "awaited_mark": None,
        "state": instance.shown_state.value,
        "ends_at": instance.ends_at,
    }
