"""Caches stay equal to the tables, on each database."""

import contextlib
import gc
import os
import socket
import time

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from roost.common.claims import Claim, ClaimState
from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.db.sessions import IDLE_TRANSACTION_S
from roost.common.errors import Conflict, RoostError, Unavailable
from roost.common.http import tokens
from roost.common.resources import Inventory, Writer
from roost.conductor.state import documents, events, flavors, guest_configs, instance_rows, shared_parts, usage
from roost.sched.ledger import refusals
from roost.sched.ledger import store as ledger
from roost.sched.ledger.records import Aggregate, ClaimRecord, Provider
from roost.sched.ledger.store import CHANGE_LOG, HEAD, LedgerStore
from roost.sched.loop.loop import Loop
from tests.rig.ledger import new_id


def add(to, *names):
    to.transact(lambda cache: [cache.put(Aggregate(name, name)) for name in names])


def seen_by(scheduler):
    scheduler.refresh()
    return sorted(scheduler.cache.aggregates)


def test_the_migrations_make_the_tables_that_the_code_expects(database):
    declared = [
        module.METADATA
        for module in (
            tokens,
            documents,
            events,
            flavors,
            guest_configs,
            instance_rows,
            shared_parts,
            usage,
            ledger,
            refusals,
        )
    ]
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), declared) == []


def test_an_unknown_schema_is_refused(database):
    database.write(lambda db: db.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    for action in (schema.check, schema.sync):
        with pytest.raises(Conflict, match="9999, from a later release"):
            action(database)


def test_each_scheduler_decides_on_what_the_others_wrote(database):
    one, two = LedgerStore(database), LedgerStore(database)
    add(one, "a", "A", "a ", "é'\"🙂")
    add(two, "b")
    one.transact(lambda cache: cache.remove(cache.aggregates["b"]))
    assert seen_by(one) == seen_by(two) == seen_by(LedgerStore(database)) == ["A", "a", "a ", "é'\"🙂"]


def test_thousands_of_claims_are_all_loaded(database):
    claims = (Claim(new_id(), new_id(), "n", {"n": {"VCPU": 1}}) for _ in range(1900))
    records = {claim.id: ClaimRecord(claim, ClaimState.CLAIMED) for claim in claims}
    LedgerStore(database).transact(lambda cache: [cache.set_claim(*each) for each in records.items()])
    (restarted := LedgerStore(database)).refresh()
    assert restarted.cache.claims == records


def test_a_loaded_cache_has_the_indexes_of_one_that_followed_each_change(database):
    resized, group = new_id(), new_id()

    def holding(amount, instance=None, writer=Writer.AGENT, group=None):
        claim = Claim(new_id(), instance or new_id(), "n", {"n": {"VCPU": amount}}, project="\\'é🙂", group=group)
        return ClaimRecord(claim, ClaimState.CLAIMED, writer=writer)

    def indexes(cache):
        return (
            cache.claims,
            cache.on_node,
            cache.in_group,
            {k: {c.id for c in v} for k, v in cache.of_instance.items()},
        )

    holdings = [holding(1), holding(2, resized), holding(4, resized), holding(8, resized, Writer.API)]
    one, two = LedgerStore(database), LedgerStore(database)
    one.transact(lambda cache: [cache.put(each) for each in (*holdings, holding(16, group=group))])
    two.refresh()
    assert two.cache.used == one.cache.used == {"n": {"VCPU": 29}}
    assert indexes(two.cache) == indexes(one.cache)


def test_postgresql_gets_many_rows_in_one_statement(postgresql):
    with contextlib.closing(Database(postgresql.new_url())) as database:
        schema.sync(database)
        add(LedgerStore(database), *map(str, range(100)))
        with database.reading() as db:
            # A row's cmin is the number of the statement that wrote it, within its transaction.
            assert db.execute(sa.text("SELECT count(*), count(DISTINCT cmin::text) FROM aggregates")).one() == (100, 1)


def test_a_scheduler_behind_the_trimmed_log_reloads(database):
    one, two = LedgerStore(database), LedgerStore(database)
    add(one, "a")
    add(two, "b")
    database.write(lambda db: db.execute(CHANGE_LOG.delete()))
    add(one, "c")
    assert sorted(one.cache.aggregates) == ["a", "b", "c"]


def test_a_scheduler_ahead_of_a_restored_ledger_reloads(database):
    one = LedgerStore(database)
    add(one, "before the backup")
    with database.reading() as db:
        backup = db.execute(HEAD.select()).one()
    add(one, "lost")

    def restore(db):
        table = ledger.TABLES[Aggregate]
        db.execute(HEAD.update().values(position=backup.position, mark=backup.mark))
        db.execute(CHANGE_LOG.delete().where(CHANGE_LOG.c.position > backup.position))
        db.execute(table.delete().where(table.c.id == "lost"))

    database.write(restore)
    add(LedgerStore(database), "since")
    assert seen_by(one) == ["before the backup", "since"]


@pytest.mark.parametrize("went_through", [False, True])
def test_after_a_commit_that_raised_the_cache_is_what_the_ledger_holds(database, went_through):
    one = LedgerStore(database)
    add(one, "a")

    def lose_the_answer(connection):
        (connection.connection.commit if went_through else connection.connection.rollback)()
        raise sa.exc.OperationalError("COMMIT", None, OSError("the connection was cut"))

    sa.event.listen(database.engine, "commit", lose_the_answer, once=True)
    with pytest.raises(Unavailable):
        add(one, "b")
    assert sorted(one.cache.aggregates) == ["a"]
    add(one, "c")
    assert sorted(one.cache.aggregates) == (["a", "b", "c"] if went_through else ["a", "c"])


@pytest.mark.servers
@pytest.mark.parametrize("database_url", ["postgresql", "mariadb"], indirect=True)
def test_a_load_that_loses_its_connection_midway_is_an_outage_and_the_next_is_whole(database):
    names = [f"{number:04}" for number in range(3000)]
    padding = {"note": "x" * 255, "more": "y" * 255}
    LedgerStore(database).transact(lambda cache: [cache.put(Aggregate(name, name, None, padding)) for name in names])
    cuts = []

    def cut(connection, cursor, statement, *_):
        if ledger.TABLES[Aggregate].name in statement and not cuts:
            cuts.append(statement)
            raw = connection.connection.dbapi_connection
            with socket.socket(fileno=os.dup(raw.fileno() if hasattr(raw, "fileno") else raw._sock.fileno())) as line:
                line.shutdown(socket.SHUT_RDWR)

    sa.event.listen(database.engine, "after_cursor_execute", cut)
    one = LedgerStore(database)
    with pytest.raises(Unavailable):
        one.refresh()
    assert gc.isenabled()
    assert seen_by(one) == names


def test_a_record_that_could_not_be_loaded_again_is_never_stored(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/roost.sqlite")
    schema.sync(database)
    loop, other = Loop(LedgerStore(database)), LedgerStore(database)
    loop.start()
    try:
        with pytest.raises(RoostError, match="failed unexpectedly"):
            loop.write(Context(), lambda cache: cache.put(Provider("p", "p", "p", inventories={"VCPU": Inventory(-1)})))
        loop.write(Context(), lambda cache: cache.put(Provider("q", "q", "q")))
    finally:
        loop.stop()
    other.refresh()
    assert list(other.cache.providers) == ["q"]
    database.close()


@pytest.mark.long
def test_a_decision_that_outlasts_the_idle_limit_is_committed(database):
    """The database ends the transaction of a scheduler that is frozen, and not that of one which is still deciding."""

    def slowly(cache):
        time.sleep(IDLE_TRANSACTION_S + 2)
        cache.put(Aggregate("a", "a"))

    loop, other = Loop(LedgerStore(database)), LedgerStore(database)
    loop.start()
    try:
        loop.write(Context(), slowly)
    finally:
        loop.stop()
    other.refresh()
    assert list(other.cache.aggregates) == ["a"]
