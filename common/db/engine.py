"""The shared SQL database: short transactions that behave alike on SQLite, PostgreSQL and MariaDB."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from roost.common.db import failures, probe
from roost.common.db.availability import Availability
from roost.common.db.connecting import create_engine
from roost.common.db.sessions import LOCK_WAIT_S
from roost.common.errors import Unavailable
from roost.common.logs import without_passwords

T = TypeVar("T")

ATTEMPTS = 30
"""On Galera, each write of the same row through another node can cost one."""
_FIRST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.2


class _MariaDocument(sa.TypeDecorator[str]):
    """PyMySQL escapes text a character at a time, which is slow for JSON. Bytes skip that, and are sent in hex."""

    impl = mysql.LONGTEXT
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.encode()


DOCUMENT = sa.Text().with_variant(_MariaDocument(), "mysql")
"""A column of JSON text."""
TABLE_OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_nopad_bin"}


class Database:
    """A lost connection, a server that takes no writes or a commit of unknown outcome is raised as `Unavailable`."""

    def __init__(self, url: str | None) -> None:
        self.engine = create_engine(url)
        self._availability = Availability(self._probe)
        self.outage = self._availability.outage
        self._sqlite = self.engine.dialect.name == "sqlite"
        self._writer = threading.Lock() if self._sqlite else contextlib.nullcontext()
        self._did_not_fit: tuple[str, Any] | None = None

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in a transaction, and retry if the server aborted it for a deadlock or lock contention."""
        give_up_at = time.monotonic() + 2 * LOCK_WAIT_S
        for attempt in range(ATTEMPTS - 1):
            with contextlib.suppress(failures.Contention), self.transaction() as connection:
                return work(connection)
            if time.monotonic() > give_up_at:
                break
            # At random, so that the same two do not meet again.
            time.sleep(random.uniform(0, min(_FIRST_PAUSE_S * 2**attempt, _LONGEST_PAUSE_S)))
        with self.transaction() as connection:
            return work(connection)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._writer, self._connection(writing=True) as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextlib.contextmanager
    def reading(self, *, snapshot: bool = False) -> Iterator[sa.Connection]:
        """A connection that takes no locks. With `snapshot`, all that it reads is from one moment."""
        with self._connection(writing=False) as connection:
            if snapshot and self._sqlite:
                connection.exec_driver_sql("BEGIN")
            elif snapshot:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    def check(self) -> None:
        """Raise `Unavailable` unless the server answers. This writes nothing, and needs no schema."""
        with self.reading() as connection:
            connection.execute(sa.select(1))

    def check_writes(self) -> None:
        """Raise `Unavailable` unless the server takes writes."""
        self._availability.check_writes()

    def close(self) -> None:
        self._availability.wait_for_probe()
        self.engine.dispose()

    @contextlib.contextmanager
    def _connection(self, *, writing: bool) -> Iterator[sa.Connection]:
        connected = False
        try:
            with self.engine.connect() as connection:
                connected = True
                yield connection
        except sa.exc.DBAPIError as error:
            if busy := failures.contention(error):
                raise busy from None
            if not failures.is_outage(error):
                raise
            if failures.is_table_full(error) and error.statement and error.statement.startswith(("INSERT", "UPDATE")):
                self._did_not_fit = error.statement, error.params
            if writing:
                self._availability.write_failed(error.orig, refused=connected and not error.connection_invalidated)
            else:
                self._availability.read_failed(error.orig)
            raise Unavailable(f"the database is unavailable: {without_passwords(error.orig)}") from None
        except sa.exc.TimeoutError:
            raise Unavailable("the database has no free connection") from None
        self._availability.answered()

    def _probe(self, writes_fail: bool) -> None:
        if did_not_fit := self._did_not_fit:
            self.write(lambda connection: probe.rehearse(connection, *did_not_fit))
            if self._did_not_fit is did_not_fit:
                self._did_not_fit = None
        size = probe.RECOVERY_BYTES if writes_fail else probe.ROUTINE_BYTES
        self.write(lambda connection: probe.write(connection, size))


class Upsert:
    """Inserts or updates rows, in as few statements as the driver allows. The rows' keys must be distinct."""

    def __init__(self, table: sa.Table) -> None:
        changing = [column.name for column in table.c if not column.primary_key]
        on_mysql = mysql.insert(table)
        self._statements: dict[str, sa.Insert] = {
            "mysql": on_mysql.on_duplicate_key_update({name: on_mysql.inserted[name] for name in changing})
        }
        for dialect, insert in (("postgresql", postgresql.insert(table)), ("sqlite", sqlite.insert(table))):
            self._statements[dialect] = insert.on_conflict_do_update(
                index_elements=table.primary_key, set_={name: insert.excluded[name] for name in changing}
            )
        # Without a RETURNING clause, SQLAlchemy gives psycopg2 one statement for each row.
        self._statements["postgresql"] = self._statements["postgresql"].returning(sa.null())

    def __call__(self, connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            connection.execute(self._statements[connection.dialect.name], rows)
