"""The loop's batches, on a real ledger."""

import pytest

from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import Conflict
from roost.sched.ledger.records import Aggregate
from roost.sched.ledger.store import LedgerStore
from roost.sched.loop.loop import Loop


class LosingStore(LedgerStore):
    """Each batch runs twice, as when its first commit loses."""

    def transact(self, work):
        self.refresh()
        with self.cache.trial():
            work(self.cache)
        super().transact(work)


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/db")
    schema.sync(database)
    yield database
    database.close()


def test_a_batch_that_is_run_again_answers_from_its_last_run(database):
    runs = []

    def refused_at_first(cache):
        runs.append(None)
        if len(runs) == 1:
            raise Conflict("taken")
        cache.put(Aggregate("a", "a"))
        return len(runs)

    loop, other = Loop(LosingStore(database)), LedgerStore(database)
    loop.start()
    try:
        assert loop.write(Context(), refused_at_first) == 2
    finally:
        loop.stop()
    other.refresh()
    assert list(other.cache.aggregates) == ["a"]
