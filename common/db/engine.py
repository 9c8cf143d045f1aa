"""The shared SQL database: short transactions that behave alike on SQLite, PostgreSQL and MariaDB."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from roost.common.errors import InvalidInput, Unavailable
from roost.common.logs import Outage, without_passwords

LOG = logging.getLogger("roost.common.database")  # the name that operators filter on: see docs/operations.md

T = TypeVar("T")

IDLE_TRANSACTION_S = 10
"""The server ends a transaction that a frozen process leaves open for this long."""
LOCK_WAIT_S = 20
CONNECT_S = 5
SILENCE_S = 60
"""The timeout for a server that has vanished without closing its connections, as in a failover."""
ATTEMPTS = 5


class _MariaDocument(sa.TypeDecorator[str]):
    """PyMySQL escapes text a character at a time, which is slow for JSON. Bytes skip that, and are sent in hex."""

    impl = mysql.LONGTEXT
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> bytes | None:
        return None if value is None else value.encode()


DOCUMENT = sa.Text().with_variant(_MariaDocument(), "mysql")
"""A column of JSON text."""
TABLE_OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_nopad_bin"}

_DRIVERS = {"postgresql": "postgresql+psycopg2", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
_EXTRAS = {"postgresql": "postgresql", "mysql": "mariadb"}
_SESSION = {
    "sqlite": ("PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", "PRAGMA foreign_keys=ON"),
    "postgresql": (
        f"SET idle_in_transaction_session_timeout='{IDLE_TRANSACTION_S}s'",
        f"SET lock_timeout='{LOCK_WAIT_S}s'",
    ),
    "mysql": (f"SET SESSION idle_transaction_timeout={IDLE_TRANSACTION_S}, innodb_lock_wait_timeout={LOCK_WAIT_S}",),
}
_TIMEOUTS = {
    "postgresql": {
        "connect_timeout": CONNECT_S,
        "keepalives_idle": 10,
        "keepalives_interval": 10,
        "tcp_user_timeout": 1000 * SILENCE_S,
    },
    "mysql": {"connect_timeout": CONNECT_S, "read_timeout": SILENCE_S, "write_timeout": SILENCE_S},
}
_CONTENTION = {"40001", "40P01", 1205, 1213}


class Database:
    """A lost connection or a commit of unknown outcome is raised as `Unavailable`."""

    def __init__(self, url: str | None) -> None:
        self.engine = _create_engine(url)
        self.outage = Outage(LOG, "the database")
        self._sqlite = self.engine.dialect.name == "sqlite"
        self._writer = threading.Lock() if self._sqlite else contextlib.nullcontext()

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        """Run `work` in a transaction, and retry if the server aborted it for a deadlock or lock contention."""
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(_Contention), self.transaction() as connection:
                return work(connection)
        with self.transaction() as connection:
            return work(connection)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self._writer, self.reading() as connection:
            if self._sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextlib.contextmanager
    def reading(self, *, snapshot: bool = False) -> Iterator[sa.Connection]:
        """A connection that takes no locks. With `snapshot`, all that it reads is from one moment."""
        try:
            with self.engine.connect() as connection:
                if snapshot and self._sqlite:
                    connection.exec_driver_sql("BEGIN")
                elif snapshot:
                    connection.execution_options(isolation_level="REPEATABLE READ")
                yield connection
        except sa.exc.DBAPIError as error:
            code = getattr(error.orig, "pgcode", None) or next(iter(getattr(error.orig, "args", ())), None)
            if code in _CONTENTION:
                raise _Contention("the database is busy") from None
            lost = isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.InternalError)
            if not (lost or error.connection_invalidated):
                raise
            self.outage.failed(error.orig)
            raise Unavailable(f"the database is unavailable: {without_passwords(error.orig)}") from None
        except sa.exc.TimeoutError:
            raise Unavailable("the database has no free connection") from None
        self.outage.ended()

    def check(self) -> None:
        with self.reading() as connection:
            connection.execute(sa.select(1))

    def close(self) -> None:
        self.engine.dispose()


class _Contention(Unavailable):
    """The server rolled the transaction back, so it may simply be run again."""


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


def _create_engine(text: str | None) -> sa.Engine:
    example = "such as postgresql://USER:PASSWORD@HOST/roost, mariadb://... or sqlite:////PATH"
    try:
        url = sa.make_url(text or "")
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(f"[database] connection must be a URL, {example}") from None
    url = url.set(drivername=_DRIVERS.get(url.drivername) or url.drivername.replace("mariadb+", "mysql+"))
    backend = url.get_backend_name()
    if backend not in _SESSION or (backend == "sqlite" and url.database in (None, "", ":memory:")):
        raise InvalidInput(f"[database] connection must name a database that Roost supports, {example}")
    if url.password is not None and (text or "").partition("://")[2].partition(":")[2].count("@") > 1:
        # The rest of the password would be taken for the host, and so be logged.
        raise InvalidInput("[database] connection has an @ too many: write %40 for each @ in a password")
    options: dict[str, Any] = {"pool_size": 10, "max_overflow": 20, "pool_timeout": LOCK_WAIT_S}
    # Closing a connection already ends its transaction; the pool's own rollback would be one more round trip.
    options["pool_reset_on_return"] = None
    if backend == "sqlite":
        options["connect_args"] = {"timeout": LOCK_WAIT_S, "isolation_level": None}
    else:
        timeouts = {key: value for key, value in _TIMEOUTS[backend].items() if key not in url.query}
        options |= {"isolation_level": "READ COMMITTED", "connect_args": timeouts}
    try:
        engine = sa.create_engine(url, hide_parameters=True, pool_use_lifo=True, pool_recycle=3600, **options)
    except (ImportError, sa.exc.NoSuchModuleError):
        raise InvalidInput(f"no driver for {url.drivername}: install Roost's [{_EXTRAS.get(backend)}] extra") from None
    except (sa.exc.ArgumentError, TypeError, ValueError) as error:
        raise _invalid_url(error) from None

    @sa.event.listens_for(engine, "do_connect")
    def connect(dialect: sa.Dialect, _: object, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        driver = dialect.loaded_dbapi
        try:
            return dialect.connect(*arguments, **keywords)
        except OSError as error:  # the drivers raise errors of their own for the network
            raise driver.OperationalError(f"cannot read a file that [database] connection names: {error}") from None
        except (driver.ProgrammingError, AttributeError, TypeError, ValueError) as error:
            raise _invalid_url(error) from None

    @sa.event.listens_for(engine, "connect")
    def set_up_session(connection: Any, _: object) -> None:
        cursor = connection.cursor()
        for statement in _SESSION[backend]:
            cursor.execute(statement)
        cursor.close()
        connection.commit()

    return engine


def _invalid_url(error: Exception) -> InvalidInput:
    return InvalidInput(f"[database] connection has a part that its driver refuses: {without_passwords(error)}")
