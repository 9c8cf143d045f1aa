"""What a driver's error means. PostgreSQL's codes are text, MariaDB's are numbers, and SQLite's have names."""

import sqlalchemy as sa

from roost.common.errors import Unavailable

_LOST_RACE = {"40001", "40P01", 1213}
_LOCK_WAIT_OVER = 1205
_GALERA_NODE_CUT_OFF = 1047
_READ_ONLY = {"25006", 1290, 1792, 1836, _GALERA_NODE_CUT_OFF, "SQLITE_READONLY"}
_NO_PRIVILEGE = "42501"
_NO_TABLE = {"42P01", 1146}
"""A restore drops each table, and makes it again."""
_TABLE_FULL = 1114


class Contention(Unavailable):
    """Another transaction was in the way. This one changed nothing, so it may simply be run again."""


class LostRace(Contention):
    """The server chose the other transaction: in a deadlock, or because another Galera node committed first."""


def contention(error: sa.exc.DBAPIError) -> Contention | None:
    code = _code(error.orig)
    kind = LostRace if code in _LOST_RACE else Contention if code == _LOCK_WAIT_OVER else None
    return kind("the database is busy") if kind else None


def is_outage(error: sa.exc.DBAPIError) -> bool:
    """Whether the cause is the state of the server or the network, and not the statement."""
    # psycopg2 raises InternalError on a standby, and ProgrammingError for a privilege that was taken away.
    kinds = sa.exc.OperationalError | sa.exc.InterfaceError | sa.exc.InternalError
    return isinstance(error, kinds) or error.connection_invalidated or _code(error.orig) in {_NO_PRIVILEGE, *_NO_TABLE}


def is_read_only(error: BaseException) -> bool:
    return _code(error) in _READ_ONLY


def is_table_full(error: sa.exc.DBAPIError) -> bool:
    """Whether MariaDB could not enlarge one table's file. Other tables may have room left in theirs."""
    return _code(error.orig) == _TABLE_FULL


def _code(error: BaseException | None) -> str | int | None:
    for attribute in ("pgcode", "sqlite_errorname"):
        if code := getattr(error, attribute, None):
            return str(code)
    first = next(iter(getattr(error, "args", ())), None)
    return first if isinstance(first, int) else None
