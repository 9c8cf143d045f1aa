"""The shared database, with commits that fail or whose outcome is unknown.

SQL takes most of a run's time, so most seeds use stand-ins in memory, and the rest the real stores on SQLite.
"""

import functools
from contextlib import contextmanager

import sqlalchemy as sa

from roost.common.errors import Conflict, Unavailable
from roost.conductor.state import documents, events, guest_configs, instance_rows, shared_parts, usage
from roost.conductor.state.store import InstanceStore
from roost.sched.ledger import store as ledger
from roost.sched.ledger.cache import Cache

_MODULES = (ledger, instance_rows, events, guest_configs, shared_parts, usage, documents)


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
        self.chance = chance
        self.observer = observer
        self.cache = Cache()
        self.instances = {}
        self.configs = {}
        self.due = {}
        self.waits = {}
        self.restores = 0
        self._documents = None

    @property
    def database(self):
        """For plans and recoveries, which have no stand-in. Few seeds use it."""
        self._documents = self._documents or _Tables(self.chance, [documents.DOCUMENTS])
        return self._documents

    def ledger_store(self, on_doubt):
        return _MemoryLedger(self, on_doubt)

    def instance_store(self, clock):
        return _MemoryInstances(self, clock)

    def back_up(self):
        records = {kind: dict(table) for kind, table in self.cache.records.items()}
        return (
            records,
            dict(self.instances),
            dict(self.due),
            dict(self.waits),
            self._documents and self._documents.back_up(),
        )

    def restore(self, backup):
        records, self.instances, self.due, self.waits = map(dict, backup[:-1])
        if self._documents:
            self._documents.restore(backup[-1])
        self.cache = Cache()
        for kind, table in records.items():
            for key, record in table.items():
                self.cache.apply(kind, key, record)
        self.restores += 1


class _MemoryLedger:
    """All schedulers share the one cache."""

    def __init__(self, storage, on_doubt):
        self._storage = storage
        self._on_doubt = on_doubt
        self._restores = None

    @property
    def cache(self):
        return self._storage.cache

    def refresh(self):
        if self._restores != self._storage.restores:
            self._on_doubt(self._restores is not None)
            self._restores = self._storage.restores

    def transact(self, work):
        self.refresh()
        try:
            work(self.cache)
            with _committing(self._storage.chance):
                self.cache.changes.clear()
                self._storage.observer.ledger_changed(self.cache)
        finally:
            self.cache.roll_back()


class _MemoryInstances:
    def __init__(self, storage, clock):
        self._storage = storage
        self.clock = clock

    @property
    def _rows(self):
        return self._storage.instances

    def add(self, batch, config=None):
        if any(each.id in self._rows for each in batch):
            raise Conflict("the instance exists")
        with _committing(self._storage.chance):
            self._storage.configs[batch[0].config] = config
            return [self._put(each.id, instance_rows.first_version(each, self.clock())) for each in batch]

    def swap(self, swaps, *, all_or_none=False):
        now, rows = self.clock(), self._rows
        made = [
            (old, new and instance_rows.next_version(old, new, now)) for old, new in swaps if rows.get(old.id) == old
        ]
        if not made or (all_or_none and len(made) < len(swaps)):
            return []
        with _committing(self._storage.chance):
            return [(old, self._put(old.id, new)) for old, new in made]

    def get(self, ids):
        return [self._rows[key] for key in ids if key in self._rows]

    outlines = get

    def filled(self, outlines, *_, **__):
        return iter(outlines)

    def configs(self, keys):
        in_use = {each.config for each in self._rows.values()}
        return {key: self._storage.configs[key] for key in keys if key in in_use}

    def named(self, names, project):
        return [each for each in self._rows.values() if each.name in names]

    def on_nodes(self, nodes):
        homes = ((each, (each.home, each.move and each.move.former)) for each in self._rows.values())
        return [each for each, claims in homes if any(where and where.node in nodes for where in claims)]

    def in_line(self):
        return [each for each in self._rows.values() if each.in_line]

    def ending(self, until, limit):
        return [each for each in self._rows.values() if each.ends_at and each.ends_at <= until]

    def due_projects(self, within_s):
        return sorted({each.project for each in self._due(within_s)})

    def due(self, project, limit, max_bytes, within_s):
        return self.with_batches([each for each in self._due(within_s) if each.project == project])

    def _due(self, within_s):
        now = self.clock()
        leases = ((key, at) for key, at in self._storage.due.items() if at < instance_rows.PARKED)
        return self.get([key for key, at in leases if not now + within_s < at <= now + 3 * instance_rows.LEASE_S])

    def set_aside(self, waits):
        for instance, node, mark in waits:
            if instance.id in self._rows and self._rows[instance.id].version == instance.version:
                self._storage.due.pop(instance.id, None)
                self._storage.waits[instance.id] = node, mark

    def awaited(self):
        return sorted(set(self._storage.waits.values()))

    def wake(self, nodes):
        for key in [key for key, (node, _) in self._storage.waits.items() if node in nodes]:
            del self._storage.waits[key]
            self._storage.due[key] = self.clock()

    def postpone(self, ids, seconds):
        due = self._storage.due
        due.update(
            {key: self.clock() + seconds for key in ids if due.get(key, instance_rows.PARKED) < instance_rows.PARKED}
        )

    def with_batches(self, some):
        batches = {each.batch for each in some} - {None}
        return [*(each for each in some if not each.batch), *(e for e in self._rows.values() if e.batch in batches)]

    def parked(self):
        return self.get([key for key, at in self._storage.due.items() if at >= instance_rows.PARKED])

    def count_parked(self):
        return len(self.parked())

    def _put(self, key, instance):
        self._storage.due.pop(key, None)
        self._storage.waits.pop(key, None)
        if instance and (due_at := instance_rows.due_at(instance, self.clock())):
            self._storage.due[key] = due_at
        _mirror(self._rows, key, instance, self._storage.observer)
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
    for module in _MODULES:
        module.METADATA.create_all(connection)
    connection.commit()
    return connection


class _Tables:
    """A `Database` with these tables, which it empties first."""

    def __init__(self, chance, tables):
        self._chance, self._db, self._tables = chance, _connection(), tables
        for table in tables:
            self._db.execute(table.delete())
        self._db.commit()

    def back_up(self):
        return {table: self._db.execute(table.select()).mappings().all() for table in self._tables}

    def restore(self, backup):
        for table, rows in backup.items():
            self._db.execute(table.delete())
            if rows:
                self._db.execute(table.insert(), rows)
        self._db.commit()

    @contextmanager
    def reading(self, snapshot=False):
        yield self._db

    def write(self, work):
        with self._transaction(self._written):
            return work(self._db)

    def _written(self):
        """Called after each commit of `write`."""

    @contextmanager
    def _transaction(self, read_back):
        try:
            yield
            with _committing(self._chance):
                self._db.commit()
                read_back()
        finally:
            self._db.rollback()


class SqlStorage(_Tables):
    """It is also the `Database` of its stores. `cache` and `instances` are read back from the tables."""

    def __init__(self, chance, observer):
        super().__init__(chance, [table for module in _MODULES for table in module.METADATA.tables.values()])
        self._observer = observer
        self._db.execute(ledger.HEAD.insert(), {"id": 1, "position": 0, "mark": ""})
        self._db.commit()
        self._ledger, self._instances = ledger.LedgerStore(self), self.instance_store(None)
        self.instances, self.database = {}, self

    @property
    def cache(self):
        return self._ledger.cache

    def ledger_store(self, on_doubt):
        return ledger.LedgerStore(self, on_doubt)

    def restore(self, backup):
        super().restore(backup)
        self._ledger.refresh()
        self.instances = {each.id: each for each in self._instances.everything()}

    def instance_store(self, clock):
        return InstanceStore(self, clock)

    @contextmanager
    def transaction(self):
        with self._transaction(self._read_ledger):
            yield self._db

    def _read_ledger(self):
        self._ledger.refresh()
        self._observer.ledger_changed(self.cache)

    def _written(self):
        versions = dict(self._db.exec_driver_sql("SELECT id, version FROM instances ORDER BY id").all())
        for key in [key for key in self.instances if key not in versions]:
            _mirror(self.instances, key, None, self._observer)
        known = {key: each.version for key, each in self.instances.items()}
        for each in self._instances.get([key for key in versions if known.get(key) != versions[key]]):
            _mirror(self.instances, each.id, each, self._observer)
