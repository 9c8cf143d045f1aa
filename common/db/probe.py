"""A write that leaves nothing behind, and that fails when real writes would.

On a full disk, a small write still fits into space that the server has already taken. So the probe asks for more.
"""

import secrets
from typing import Any

import sqlalchemy as sa

ROUTINE_BYTES = 20_000
"""More than a page of any of the servers."""
RECOVERY_BYTES = 250_000
"""The room that ends an outage. It is larger, so that a disk with a few free pages does not count as mended."""

_LOG = sa.table("ledger_log", *map(sa.column, ("position", "previous", "mark", "body")))
_BEYOND_ANY_ENTRY = 2**62
_MAY_MAKE_A_FILE = sa.select(sa.func.has_database_privilege(sa.func.current_database(), "TEMPORARY"))
_MAKE_A_FILE = (
    "SET LOCAL temp_tablespaces=''; "
    "CREATE TEMPORARY TABLE roost_probe ON COMMIT DROP AS SELECT generate_series(1, %(rows)s)"
)
_BYTES_PER_ROW = 36
_BODY_BYTES = 4000
"""MariaDB stores a longer value outside its page, and on a full disk that can stop the server."""


def write(connection: sa.Connection, size: int) -> None:
    """Take about `size` bytes, and give them back. The caller commits."""
    if connection.dialect.name == "postgresql" and connection.scalar(_MAY_MAKE_A_FILE):
        # A row would reuse what vacuuming has freed in its own table, which says nothing about the other tables.
        connection.exec_driver_sql(_MAKE_A_FILE, {"rows": size // _BYTES_PER_ROW})
        size = 0
    # Random, so that two probes do not conflict and a body does not compress.
    first, body = _BEYOND_ANY_ENTRY + secrets.randbits(60), secrets.token_hex(min(size, _BODY_BYTES) // 2)
    positions = range(first, first + max(size // _BODY_BYTES, 1))
    connection.execute(_LOG.insert(), [{"position": at, "previous": "", "mark": "", "body": body} for at in positions])
    connection.execute(_LOG.delete().where(_LOG.c.position.between(first, positions[-1])))


def rehearse(connection: sa.Connection, statement: str, parameters: Any) -> None:
    """Run a statement that found its table full, and roll it back. Raises if the table still cannot grow."""
    try:
        connection.exec_driver_sql(statement, parameters)
    except sa.exc.IntegrityError:
        pass  # the row has been stored since
    finally:
        connection.rollback()
