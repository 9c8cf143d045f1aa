"""Behind PgBouncer in transaction mode, each transaction may get another of the server's sessions."""

import contextlib

import pytest
import sqlalchemy as sa

from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import Unavailable
from roost.sched.ledger.records import Aggregate
from roost.sched.ledger.store import LedgerStore
from tests.rig.database_clusters import PgBouncer

pytestmark = pytest.mark.long

LIMITS = sa.text("SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('lock_timeout')")


@pytest.fixture
def database(postgresql):
    with PgBouncer(postgresql) as bouncer, contextlib.closing(Database(bouncer.new_url())) as database:
        schema.sync(database)
        yield database


@pytest.fixture
def neighbour(database):
    """Another program's use of the same pool."""
    return sa.create_engine(database.engine.url, poolclass=sa.NullPool)


def reset_both_sessions(neighbour):
    with neighbour.begin() as one, neighbour.begin() as two:
        for session in (one, two):
            session.exec_driver_sql("RESET ALL")


def test_the_limits_hold_in_every_kind_of_transaction(database, neighbour):
    reset_both_sessions(neighbour)
    for begin in (database.transaction, database.reading, lambda: database.reading(snapshot=True)):
        for options in ({}, {"yield_per": 10}):
            with begin() as connection:
                assert connection.execute(LIMITS, execution_options=options).all() == [("10s", "20s")]


def test_other_clients_get_none_of_the_settings(database, neighbour):
    LedgerStore(database).transact(lambda cache: cache.put(Aggregate("a", "a")))
    database.check_writes()
    with neighbour.connect() as one, neighbour.connect() as two:
        for session in (one, two):
            assert session.execute(LIMITS).one() == ("0", "0")
            assert session.exec_driver_sql("SHOW transaction_isolation").scalar() == "read committed"


def test_the_limits_cost_no_round_trip(database):
    with database.transaction() as connection:
        assert "SET LOCAL" in connection.scalar(sa.select(sa.func.current_query()))


def test_a_frozen_scheduler_loses_the_lock(database, neighbour):
    frozen, other = LedgerStore(database), LedgerStore(database)
    reset_both_sessions(neighbour)

    def freeze(cache):
        cache.put(Aggregate("frozen", "frozen"))
        other.transact(lambda cache: cache.put(Aggregate("other", "other")))

    with pytest.raises(Unavailable):
        frozen.transact(freeze)
    frozen.refresh()
    assert list(frozen.cache.aggregates) == ["other"]


def test_a_streamed_load_is_from_one_moment(database):
    names = [f"{number:04}" for number in range(1200)]
    writer, loader, late = LedgerStore(database), LedgerStore(database), ["late"]
    writer.transact(lambda cache: [cache.put(Aggregate(name, name)) for name in names])
    writer.transact(lambda cache: cache.remove(cache.aggregates[names.pop()]))

    @sa.event.listens_for(database.engine, "after_cursor_execute")
    def write_meanwhile(connection, cursor, *_):
        if cursor.name and late:
            name = late.pop()
            writer.transact(lambda cache: cache.put(Aggregate(name, name)))

    loader.refresh()
    assert (sorted(loader.cache.aggregates), late) == (names, [])
    loader.refresh()
    assert "late" in loader.cache.aggregates
