"""Keeps the database from ending a scheduler's transaction during a long decision.

The database ends a transaction that stays idle. A request that takes longer than that timeout would fail, be sent
again, and block every scheduler for ever. A frozen process sends no keep-alive, since all its threads stop.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from roost.common.db.sessions import IDLE_TRANSACTION_S

EVERY_S = IDLE_TRANSACTION_S / 5
LONGEST_S = 100.0
"""Work that takes longer is taken to have hung: keep-alives stop, so that other schedulers get the ledger's lock."""


class KeepAlive:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: sa.Connection | None = None
        self._since = 0.0
        self._failure: Exception | None = None

    @contextmanager
    def pinging(self, connection: sa.Connection) -> Iterator[None]:
        """Send keep-alives during the block, which must not use the connection. Raises afterwards if one failed."""
        self._failure, self._since, self._connection = None, time.monotonic(), connection
        try:
            yield
        finally:
            with self._lock:
                self._connection = None
        if self._failure:
            raise self._failure

    def run(self, until: threading.Event) -> None:
        """The body of the keep-alive thread."""
        while not until.wait(EVERY_S):
            with self._lock:
                if self._connection and EVERY_S < time.monotonic() - self._since < LONGEST_S:
                    try:
                        self._connection.execute(sa.select(1)).close()
                    except Exception as error:
                        self._failure, self._connection = error, None
