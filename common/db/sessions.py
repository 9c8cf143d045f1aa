"""The settings that each kind of server needs for Roost's transactions."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

IDLE_TRANSACTION_S = 10
"""The server ends a transaction that a frozen process leaves open for this long."""
LOCK_WAIT_S = 20

_GALERA = "roost.galera"
_JUST_BEGUN = "roost.just_begun"
_LOCAL_LIMITS = (
    f"SET LOCAL idle_in_transaction_session_timeout='{IDLE_TRANSACTION_S}s'; SET LOCAL lock_timeout='{LOCK_WAIT_S}s'"
)
_BEFORE_EVERY_KIND_OF_STATEMENT = 15


def is_galera(connection: sa.Connection) -> bool:
    """Whether other servers take writes too, and know nothing of this one's row locks."""
    return _GALERA in connection.info


def _set_up_sqlite(engine: sa.Engine) -> None:
    @sa.event.listens_for(engine, "connect")
    def connected(connection: Any, _: object) -> None:
        for setting in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {setting}").close()
        # SQLite's own knows only ASCII.
        connection.create_function("lower", 1, lambda text: text and text.lower(), deterministic=True)


def _set_up_mariadb(engine: sa.Engine) -> None:
    @sa.event.listens_for(engine, "connect")
    def connected(connection: Any, entry: sa.pool.ConnectionPoolEntry) -> None:
        settings = f"idle_transaction_timeout={IDLE_TRANSACTION_S}, innodb_lock_wait_timeout={LOCK_WAIT_S}"
        with connection.cursor() as cursor:
            # A server that was built without Galera has none of its variables.
            cursor.execute("SHOW GLOBAL VARIABLES LIKE 'wsrep_on'")
            if any(value == "ON" for _, value in cursor.fetchall()):
                entry.info[_GALERA] = True
                # A transaction starts only once its node has applied what the others have committed.
                settings += f", wsrep_sync_wait={_BEFORE_EVERY_KIND_OF_STATEMENT}"
            cursor.execute(f"SET SESSION {settings}")
        connection.commit()


def _set_up_postgresql(engine: sa.Engine) -> None:
    """Set the limits in each transaction, since PgBouncer would hand a session's settings to some other client."""

    @sa.event.listens_for(engine, "begin")
    def begun(connection: sa.Connection) -> None:
        connection.info[_JUST_BEGUN] = True

    @sa.event.listens_for(engine, "before_cursor_execute", retval=True)
    def limit(connection: sa.Connection, cursor: Any, statement: str, parameters: Any, *_: object) -> tuple[str, Any]:
        if connection.info.pop(_JUST_BEGUN, False):
            # psycopg2 sends several statements in one round trip, but not for a named cursor, which streams.
            if engine.driver == "psycopg2" and cursor.name is None:
                return f"{_LOCAL_LIMITS}; {statement}", parameters
            connection.exec_driver_sql(_LOCAL_LIMITS)
        return statement, parameters


SET_UP: dict[str, Callable[[sa.Engine], None]] = {
    "sqlite": _set_up_sqlite,
    "mysql": _set_up_mariadb,
    "postgresql": _set_up_postgresql,
}
