"""Flavors: named shapes."""

import msgspec
import sqlalchemy as sa

from roost.common.db.engine import DOCUMENT, TABLE_OPTIONS, Database
from roost.common.errors import Conflict, NotFound, did_you_mean, quoted
from roost.common.instances import Flavor
from roost.common.shape import parse_shape
from roost.common.shape.firmware import check_firmware

METADATA = sa.MetaData()
FLAVORS = sa.Table(
    "flavors",
    METADATA,
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("body", DOCUMENT, nullable=False),
    **TABLE_OPTIONS,
)


class FlavorStore:
    """An instance keeps its own copy of its flavor, so deleting one changes no instance."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, flavor: Flavor) -> Flavor:
        parse_shape(flavor.resources, flavor.extra_specs)
        check_firmware(flavor.extra_specs, {})
        row = {"name": flavor.name, "body": msgspec.json.encode(flavor).decode()}
        try:
            self._database.write(lambda db: db.execute(FLAVORS.insert(), row))
        except sa.exc.IntegrityError:
            raise Conflict(f"a flavor named {quoted(flavor.name)} exists") from None
        return flavor

    def all(self) -> list[Flavor]:
        return self._read(FLAVORS.select().order_by(FLAVORS.c.name))

    def get(self, name: str) -> Flavor:
        for flavor in self._read(FLAVORS.select().where(FLAVORS.c.name == name)):
            return flavor
        hint = did_you_mean(name, (flavor.name for flavor in self.all())) or "; `roost flavor list` shows them"
        raise NotFound(f"there is no flavor {quoted(name)}{hint}")

    def delete(self, name: str) -> None:
        self.get(name)
        self._database.write(lambda db: db.execute(FLAVORS.delete().where(FLAVORS.c.name == name)))

    def _read(self, query: sa.Executable) -> list[Flavor]:
        with self._database.reading() as db:
            return [msgspec.json.decode(row.body, type=Flavor) for row in db.execute(query)]
