"""The conductor's table of instances.

`due_at` says when any conductor may take up an instance's unfinished work. It only spares them from doing
the same thing twice: what keeps them right is that each write names the version that it replaces.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.database import DOCUMENT, TABLE_OPTIONS, Database, Upsert
from roost.common.errors import Conflict, quoted
from roost.conductor.model import Instance
from roost.conductor.workflows.plan import has_work

LEASE_S = 10.0
"""How long others leave an instance to the conductor that last wrote it."""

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
    sa.UniqueConstraint("name", "project", name="instances_name"),
    sa.Index("instances_batch", "batch"),
    sa.Index("instances_due_at", "due_at"),
    **TABLE_OPTIONS,
)

_UPSERT = Upsert(INSTANCES)
_BODIES = sa.select(INSTANCES.c.body)
_decode = msgspec.json.Decoder(Instance).decode

Swap = tuple[Instance, Instance | None]
"""An instance as it was read, and what is to replace it."""


class InstanceStore:
    def __init__(self, database: Database, clock: Callable[[], float]) -> None:
        self._database = database
        self.clock = clock

    def add(self, instances: Sequence[Instance]) -> list[Instance]:
        """Store all or none. If some are there already, this request has come before: return those."""
        now = self.clock()
        stamped = [replace(instance, changed_at=now) for instance in instances]
        try:
            self._database.write(lambda db: db.execute(INSTANCES.insert(), [_row(each, now) for each in stamped]))
        except sa.exc.IntegrityError:
            if earlier := self.get([instance.id for instance in instances]):
                return earlier
            taken = self.named([instance.name for instance in instances], instances[0].project) or instances
            raise Conflict(f"an instance named {quoted(taken[0].name)} exists: choose another name") from None
        return stamped

    def swap(self, swaps: Sequence[Swap]) -> list[Swap]:
        """Make the swaps whose instance has not changed since it was read. Returns them, as stored."""
        now = self.clock()

        def write(db: sa.Connection) -> list[Swap]:
            versions: dict[str, int] = {}
            for keys in chunks(sorted(old.id for old, _ in swaps)):
                query = sa.select(INSTANCES.c.id, INSTANCES.c.version).where(INSTANCES.c.id.in_(keys))
                versions.update(db.execute(query.order_by(INSTANCES.c.id).with_for_update()).all())
            made = [
                (old, new and replace(new, version=old.version + 1, changed_at=now))
                for old, new in swaps
                if versions.get(old.id) == old.version
            ]
            _UPSERT(db, [_row(new, now) for _, new in made if new])
            for keys in chunks([old.id for old, new in made if new is None]):
                db.execute(INSTANCES.delete().where(INSTANCES.c.id.in_(keys)))
            return made

        return self._database.write(write) if swaps else []

    def postpone(self, ids: Sequence[str], seconds: float) -> None:
        def write(db: sa.Connection) -> None:
            for keys in chunks(sorted(ids)):
                unfinished = INSTANCES.update().where(INSTANCES.c.id.in_(keys), INSTANCES.c.due_at.is_not(None))
                db.execute(unfinished.values(due_at=self.clock() + seconds))

        if ids:
            self._database.write(write)

    def due(self, limit: int, within_s: float = 0) -> list[Instance]:
        """Instances whose work is due, each with the rest of its batch."""
        is_due = INSTANCES.c.due_at <= self.clock() + within_s
        return self.with_batches(self._read(_BODIES.where(is_due).order_by(INSTANCES.c.due_at).limit(limit)))

    def with_batches(self, instances: Sequence[Instance]) -> list[Instance]:
        batches = sorted({instance.batch for instance in instances if instance.batch})
        return [*(each for each in instances if not each.batch), *self._where_in(INSTANCES.c.batch, batches)]

    def get(self, ids: Sequence[str]) -> list[Instance]:
        return self._where_in(INSTANCES.c.id, ids)

    def named(self, names: Sequence[str], project: str | None) -> list[Instance]:
        return [each for each in self._where_in(INSTANCES.c.name, names) if project in (None, each.project)]

    def page(self, project: str | None, marker: str, limit: int) -> list[Instance]:
        query = _BODIES.where(INSTANCES.c.id > marker).order_by(INSTANCES.c.id).limit(limit)
        return self._read(query if project is None else query.where(INSTANCES.c.project == project))

    def everything(self) -> Iterator[Instance]:
        marker = ""
        while page := self.page(None, marker, 1000):
            yield from page
            marker = page[-1].id

    def _where_in(self, column: sa.Column[Any], values: Sequence[str]) -> list[Instance]:
        return [found for some in chunks(values) for found in self._read(_BODIES.where(column.in_(some)))]

    def _read(self, query: sa.Executable) -> list[Instance]:
        with self._database.reading() as db:
            bodies: Iterable[str] = db.execute(query).scalars().all()
        return [_decode(body) for body in bodies]


def _row(instance: Instance, now: float) -> dict[str, Any]:
    return {
        "id": instance.id,
        "project": instance.project,
        "name": instance.name,
        "version": instance.version,
        "batch": instance.batch,
        "due_at": now + LEASE_S if has_work(instance) else None,
        "body": msgspec.json.encode(instance).decode(),
    }
