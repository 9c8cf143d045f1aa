"""Small records that belong to no instance: plans, rolls and recoveries. Each is written by compare-and-swap."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS, Database
from roost.common.names import random_id

T = TypeVar("T")

METADATA = sa.MetaData()
DOCUMENTS = sa.Table(
    "documents",
    METADATA,
    sa.Column("kind", sa.String(36), primary_key=True),
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("mark", sa.String(36), nullable=False),
    sa.Column("active", sa.Boolean(), nullable=False),
    sa.Column("body", DOCUMENT, nullable=False),
    **TABLE_OPTIONS,
)


class Stored(NamedTuple, Generic[T]):
    id: str
    mark: str
    """Random at each write, since a restored database would count through the same versions again."""
    value: T


class Documents(Generic[T]):
    """Those of one kind."""

    def __init__(self, database: Database, kind: str, form: type[T]) -> None:
        self._database, self._kind, self._form = database, kind, form

    def get(self, key: str) -> Stored[T] | None:
        return next(iter(self._read(DOCUMENTS.c.id == key)), None)

    def starting_with(self, prefix: str) -> list[Stored[T]]:
        """In order of id."""
        return self._read(DOCUMENTS.c.id.startswith(prefix, autoescape=True))

    def active(self) -> list[Stored[T]]:
        return self._read(DOCUMENTS.c.active.is_(True))

    def add(self, values: Mapping[str, T], *, active: bool = False) -> bool:
        """All or none. False if one of the ids is taken."""

        def write(db: sa.Connection) -> None:
            for key, value in values.items():
                db.execute(DOCUMENTS.insert(), {"kind": self._kind, "id": key, **_fields(value, active)})

        try:
            self._database.write(write)
        except sa.exc.IntegrityError:
            return False
        return True

    def swap(self, old: Stored[T], new: T | None, *, active: bool = False) -> bool:
        """Replace or delete a document. False if it has changed since it was read."""
        change = DOCUMENTS.delete() if new is None else DOCUMENTS.update().values(_fields(new, active))
        unchanged = change.where(DOCUMENTS.c.kind == self._kind, DOCUMENTS.c.id == old.id, DOCUMENTS.c.mark == old.mark)
        return bool(self._database.write(lambda db: db.execute(unchanged).rowcount))

    def delete_starting_with(self, prefix: str) -> None:
        matching = DOCUMENTS.c.kind == self._kind, DOCUMENTS.c.id.startswith(prefix, autoescape=True)
        self._database.write(lambda db: db.execute(DOCUMENTS.delete().where(*matching)))

    def _read(self, condition: sa.ColumnElement[bool]) -> list[Stored[T]]:
        query = DOCUMENTS.select().where(DOCUMENTS.c.kind == self._kind, condition).order_by(DOCUMENTS.c.id)
        with self._database.reading() as db:
            rows = db.execute(query).all()
        return [Stored(row.id, row.mark, msgspec.json.decode(row.body, type=self._form)) for row in rows]


def _fields(value: object, active: bool) -> dict[str, object]:
    return {"mark": random_id(), "active": active, "body": msgspec.json.encode(value).decode()}
