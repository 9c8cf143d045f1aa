"""The shared database, with commits that fail or whose outcome is unknown.

SQL takes most of a run's time, so most seeds use stand-ins in memory, and the rest the real stores on SQLite.
"""

import functools
from contextlib import contextmanager

import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.errors import Conflict, Unavailable
from roost.conductor.state import events
from roost.conductor.state import store as instances
from roost.conductor.state.instance import has_work
from roost.sched.ledger import store as ledger
from roost.sched.ledger.cache import Cache


@contextmanager
def _committing(chance):
    if chance.strikes("commit failed"):
        raise Unavailable("the database is unavailable")
    yield
    if chance.strikes("commit of unknown outcome"):
        raise Unavailable("the database is unavailable")


class MemoryStorage:
    """`observer` is told of each change that is committed."""

    def __init__(self, chance, observer):
        self._chance = chance
        self._observer = observer
        self.cache = Cache()
        self.instances = {}

    def ledger_store(self):
        return self

    def instance_store(self, clock):
        return _MemoryInstances(self._chance, self._observer, self.instances, clock)

    def refresh(self):
        """All schedulers share the one cache."""

    def transact(self, work):
        try:
            work(self.cache)
            with _committing(self._chance):
                self.cache.changes.clear()
                self._observer.ledger_changed(self.cache)
        finally:
            self.cache.roll_back()


class _MemoryInstances:
    def __init__(self, chance, observer, rows, clock):
        self._chance = chance
        self._observer = observer
        self._rows = rows
        self.clock = clock

    def add(self, batch):
        if any(each.id in self._rows for each in batch):
            raise Conflict("the instance exists")
        with _committing(self._chance):
            return [self._put(each.id, replace(each, changed_at=self.clock())) for each in batch]

    def swap(self, swaps, *, all_or_none=False):
        rows, now = self._rows, self.clock()
        made = [
            (old, new and replace(new, version=old.version + 1, changed_at=now))
            for old, new in swaps
            if old.id in rows and rows[old.id].version == old.version
        ]
        if not made or (all_or_none and len(made) < len(swaps)):
            return []
        with _committing(self._chance):
            return [(old, self._put(old.id, new)) for old, new in made]

    def get(self, ids):
        return [self._rows[key] for key in ids if key in self._rows]

    def named(self, names, project):
        return [each for each in self._rows.values() if each.name in names]

    def due(self, limit, within_s):
        return [each for each in self._rows.values() if has_work(each)]

    def with_batches(self, some):
        return some

    def parked(self):
        return [each for each in self._rows.values() if each.drops and not has_work(each)]

    def count_parked(self):
        return len(self.parked())

    def _put(self, key, instance):
        _mirror(self._rows, key, instance, self._observer)
        return instance


def _mirror(rows, key, instance, observer):
    old = rows.get(key)
    if instance:
        rows[key] = instance
    else:
        del rows[key]
    observer.instance_changed(old, instance)


@functools.cache
def _connection():
    connection = sa.create_engine("sqlite://").connect()
    for module in (ledger, instances, events):
        module.METADATA.create_all(connection)
    connection.commit()
    return connection


class SqlStorage:
    """It is also the `Database` of its stores. `cache` and `instances` are read back from the tables."""

    def __init__(self, chance, observer):
        self._chance = chance
        self._observer = observer
        self._db = _connection()
        for module in (ledger, instances, events):
            for table in module.METADATA.tables.values():
                self._db.execute(table.delete())
        self._db.execute(ledger.HEAD.insert(), {"id": 1, "position": 0, "mark": ""})
        self._db.commit()
        self._ledger, self._instances = self.ledger_store(), self.instance_store(None)
        self.instances = {}

    @property
    def cache(self):
        return self._ledger.cache

    def ledger_store(self):
        return ledger.LedgerStore(self)

    def instance_store(self, clock):
        return instances.InstanceStore(self, clock)

    @contextmanager
    def reading(self, snapshot=False):
        yield self._db

    @contextmanager
    def transaction(self):
        with self._transaction(self._read_ledger):
            yield self._db

    def write(self, work):
        with self._transaction(self._read_instances):
            return work(self._db)

    @contextmanager
    def _transaction(self, read_back):
        try:
            yield
            with _committing(self._chance):
                self._db.commit()
                read_back()
        finally:
            self._db.rollback()

    def _read_ledger(self):
        self._ledger.refresh()
        self._observer.ledger_changed(self.cache)

    def _read_instances(self):
        versions = dict(self._db.exec_driver_sql("SELECT id, version FROM instances ORDER BY id").all())
        for key in [key for key in self.instances if key not in versions]:
            _mirror(self.instances, key, None, self._observer)
        known = {key: each.version for key, each in self.instances.items()}
        for each in self._instances.get([key for key in versions if known.get(key) != versions[key]]):
            _mirror(self.instances, each.id, each, self._observer)
