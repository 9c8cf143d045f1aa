"""Shows the database that a scheduler whose transaction is quiet is deciding, and not frozen.

The database ends a transaction that stays idle. A request that takes longer than that would fail, be sent again,
and keep every scheduler from other work for ever. A frozen process sends no sign, since all its threads stop.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from roost.common.db.engine import IDLE_TRANSACTION_S

EVERY_S = IDLE_TRANSACTION_S / 5
LONGEST_S = 100.0
"""Work that takes longer has hung, and the other schedulers should have the ledger."""


class KeepAlive:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sa.Connection | None = None
        self._since = 0.0
        self._failure: Exception | None = None

    @contextmanager
    def lent(self, connection: sa.Connection) -> Iterator[None]:
        """Within, the owner must not use the connection. Afterwards it learns if the connection was lost."""
        self._failure, self._since, self._connection = None, time.monotonic(), connection
        try:
            yield
        finally:
            with self._lock:
                self._connection = None
        if self._failure:
            raise self._failure

    def run(self, until: threading.Event) -> None:
        """For a thread of its own."""
        while not until.wait(EVERY_S):
            with self._lock:
                if self._connection and EVERY_S < time.monotonic() - self._since < LONGEST_S:
                    try:
                        self._connection.execute(sa.select(1)).close()
                    except Exception as error:
                        self._failure, self._connection = error, None
