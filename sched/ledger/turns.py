"""Lets schedulers on different Galera nodes take turns at the ledger.

There the head row is no lock: the first to commit wins. Retrying alone would starve the loser, which must catch up
while the winner starts its next batch, and a long decision would never win against a stream of short ones. So a
scheduler that has lost takes a ticket, and nobody starts a batch while an earlier ticket is out. Tickets serve only
fairness: the conflict on the head row keeps the ledger right without them.

A ticket is a row of the change log at a negative position, where no release looks for entries.
"""

import contextlib
import secrets
import time

import sqlalchemy as sa

from roost.common.db.engine import Database, Upsert
from roost.common.db.sessions import LOCK_WAIT_S, is_galera
from roost.common.errors import Busy, Unavailable
from roost.sched.ledger.keepalive import LONGEST_S

SPARE_S = 2.0
"""A ticket is good for this long, plus twice what its holder's lost attempt took. Then the holder counts as dead."""
_RANDOM_BITS = 20
"""The low part of a ticket's number, which orders those that were taken at the same moment."""
_FIRST_PAUSE_S = 0.002
_LONGEST_PAUSE_S = 0.05


class OutOfTurn(Exception):
    """Another scheduler's ticket comes first."""


class Turns:
    def __init__(self, database: Database, log: sa.Table) -> None:
        self._database = database
        self._log = log
        self._upsert = Upsert(log)
        self._all = sa.select(log.c.position, log.c.body).where(log.c.position < 0).order_by(log.c.position.desc())
        self._ticket: int | None = None
        self._first: tuple[int, float] | None = None
        """The ticket that was last seen to be first, and since when, by this machine's clock."""

    def check(self, connection: sa.Connection) -> None:
        """Raise `OutOfTurn` unless a batch may start."""
        if is_galera(connection) and (first := connection.scalar(self._all)) and first != self._ticket:
            raise OutOfTurn

    def wait(self, needed_s: float) -> None:
        """Take a ticket for work of about `needed_s`, or keep the one that is held, and wait until it is first."""
        self._database.write(lambda connection: self._take(connection, needed_s))
        give_up_at, pause_s = time.monotonic() + LOCK_WAIT_S, _FIRST_PAUSE_S
        while self._must_wait():
            if time.monotonic() > give_up_at:
                raise Busy("another scheduler keeps the ledger")
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _LONGEST_PAUSE_S)

    def use(self, connection: sa.Connection) -> None:
        """Give up the ticket as part of a batch. Call `used` after the commit."""
        if self._ticket:
            self._remove(connection, self._ticket)

    def used(self) -> None:
        self._ticket = None

    def leave(self) -> None:
        """Give up a ticket that no batch has used. If that fails, it runs out."""
        if self._ticket:
            with contextlib.suppress(Unavailable):
                self._database.write(self.use)
                self.used()

    def _take(self, connection: sa.Connection, needed_s: float) -> None:
        if not is_galera(connection):
            return
        tickets = connection.scalars(self._all).all()
        if self._ticket not in tickets:
            place = (-min(tickets, default=0) >> _RANDOM_BITS) + 1
            self._ticket = -(place << _RANDOM_BITS | secrets.randbits(_RANDOM_BITS))
        good_for_s = min(SPARE_S + 2 * needed_s, LONGEST_S)
        self._upsert(connection, [{"position": self._ticket, "previous": "", "mark": "", "body": str(good_for_s)}])

    def _must_wait(self) -> bool:
        with self._database.reading() as connection:
            tickets = connection.execute(self._all).all()
        if not self._ticket or not tickets or tickets[0].position <= self._ticket:
            return False
        first, good_for_s = tickets[0]
        if not self._first or self._first[0] != first:
            self._first = first, time.monotonic()
        elif time.monotonic() > self._first[1] + float(good_for_s):
            self._database.write(lambda connection: self._remove(connection, first))
        return True

    def _remove(self, connection: sa.Connection, ticket: int) -> None:
        connection.execute(self._log.delete().where(self._log.c.position == ticket))
