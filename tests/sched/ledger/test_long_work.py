"""The database ends the transaction of a scheduler that is frozen, and not that of one which is still deciding."""

import time

import pytest

from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.db.sessions import IDLE_TRANSACTION_S
from roost.sched.ledger.records import Aggregate
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.loop import Loop


@pytest.mark.long
def test_a_decision_that_outlasts_the_idle_limit_is_committed(database_url):
    def slowly(cache):
        time.sleep(IDLE_TRANSACTION_S + 2)
        cache.put(Aggregate("a", "a"))

    database = Database(database_url)
    schema.sync(database)
    loop, other = Loop(LedgerStore(database)), LedgerStore(database)
    loop.start()
    try:
        loop.write(Context(), slowly)
    finally:
        loop.stop()
    other.refresh()
    assert list(other.cache.aggregates) == ["a"]
    database.close()
