"""Makes a pool of connections from `[database] connection`."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from roost.common.db import failures
from roost.common.db.mysql_url import for_pymysql
from roost.common.db.sessions import LOCK_WAIT_S, SET_UP
from roost.common.errors import InvalidInput
from roost.common.logs import without_passwords

CONNECT_S = 5
SILENCE_S = 60
"""The timeout for a server that has vanished without closing its connections, as in a failover."""

_DRIVERS = {"postgresql": "postgresql+psycopg2", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
_EXTRAS = {"postgresql": "postgresql", "mysql": "mariadb"}
_TIMEOUTS = {
    "postgresql": {
        "connect_timeout": CONNECT_S,
        "keepalives_idle": 10,
        "keepalives_interval": 10,
        "tcp_user_timeout": 1000 * SILENCE_S,
    },
    "mysql": {"connect_timeout": CONNECT_S, "read_timeout": SILENCE_S, "write_timeout": SILENCE_S},
}


def create_engine(text: str | None) -> sa.Engine:
    example = "such as postgresql://USER:PASSWORD@HOST/roost, mariadb://... or sqlite:////PATH"
    try:
        url = sa.make_url(text or "")
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(f"[database] connection must be a URL, {example}") from None
    url = url.set(drivername=_DRIVERS.get(url.drivername) or url.drivername.replace("mariadb+", "mysql+"))
    url = for_pymysql(url) if url.drivername == "mysql+pymysql" else url
    backend = url.get_backend_name()
    if backend not in SET_UP or (backend == "sqlite" and url.database in (None, "", ":memory:")):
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
        if backend == "postgresql" and "," in keywords.get("host", ""):
            # Otherwise libpq takes the first host that answers, though it be a standby.
            keywords = {"target_session_attrs": "read-write", **keywords}
        try:
            return dialect.connect(*arguments, **keywords)
        except OSError as error:  # the drivers raise errors of their own for the network
            raise driver.OperationalError(f"cannot read a file that [database] connection names: {error}") from None
        except (driver.ProgrammingError, AttributeError, TypeError, ValueError) as error:
            raise _invalid_url(error) from None

    @sa.event.listens_for(engine, "handle_error")
    def leave_a_read_only_server(context: sa.engine.ExceptionContext) -> None:
        # By now the address may lead to a server that takes writes, and only new connections would reach it.
        if failures.is_read_only(context.original_exception):
            context.is_disconnect = True

    SET_UP[backend](engine)
    return engine


def _invalid_url(error: Exception) -> InvalidInput:
    return InvalidInput(f"[database] connection has a part that its driver refuses: {without_passwords(error)}")
