"""What is kept for ever, or waits behind other work, has a bound."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from roost.common.context import Context
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import InvalidInput
from roost.common.instances import InstanceState, Placing
from roost.common.reports import Report, Snapshot
from roost.common.requests import MAX_KEYS
from roost.common.resources import Inventory, NodeSpec
from roost.conductor.state.events import EVENTS
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore
from roost.sched.ledger.records import Aggregate
from roost.sched.ledger.store import CHANGE_LOG, HEAD, LOG_ENTRIES, LedgerStore
from roost.sched.loop.loop import Loop
from roost.testing import wait_until
from tests.rig.ledger import new_id


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/roost.sqlite")
    schema.sync(database)
    yield database
    database.close()


def instance(name, **resources):
    return Instance(new_id(), name, "p", "u", "req", Placing(resources=resources), InstanceState.SCHEDULING)


def test_only_the_newest_events_are_kept(database):
    store = InstanceStore(database, time.time, max_events=10)
    for number in range(30):
        store.add([instance(f"v{number}", VCPU=1)])
    with database.reading() as db:
        assert db.scalars(sa.select(EVENTS.c.name).order_by(EVENTS.c.id)).all() == [f"v{n}" for n in range(20, 30)]


def test_the_change_log_is_trimmed(database):
    store = LedgerStore(database)
    for name in ("oldest", "old"):
        store.transact(lambda cache, name=name: cache.put(Aggregate(name, name)))
    database.write(lambda db: db.execute(HEAD.update().values(position=2 * LOG_ENTRIES - 1)))
    LedgerStore(database).transact(lambda cache: cache.put(Aggregate("new", "new")))
    with database.reading() as db:
        assert db.scalars(sa.select(CHANGE_LOG.c.position)).all() == [2 * LOG_ENTRIES]


def test_an_instance_that_could_not_be_read_back_is_not_stored(database):
    store, too_many = InstanceStore(database, time.time), {f"CUSTOM_{n}": 1 for n in range(MAX_KEYS + 1)}
    with pytest.raises(InvalidInput, match="resources"):
        store.add([instance("bad", **too_many)])
    [good] = store.add([instance("good", VCPU=1)])
    with pytest.raises(InvalidInput, match="resources"):
        store.swap([(good, replace(good, placing=Placing(resources=too_many)))])
    assert list(store.everything()) == [good]


def test_slow_requests_do_not_starve_a_fleet_of_its_reports(database):
    loop, release = Loop(LedgerStore(database)), threading.Event()
    specs = [NodeSpec(new_id(), f"cn-{n}", {"VCPU": Inventory(8)}) for n in range(1000)]

    def slow(cache):
        time.sleep(0 if release.is_set() else 0.5)
        if len(cache.heartbeats) == len(specs):
            release.set()
        return len(cache.heartbeats)

    with ThreadPoolExecutor(20) as callers:
        seen = [callers.submit(loop.write, Context(), slow) for _ in range(20)]
        wait_until(lambda: loop.depth == 20)
        loop.offer_report(Report("agent", new_id(), 60, 0, tuple(Snapshot(spec, 1, 1) for spec in specs)))
        loop.start()
    loop.stop()
    assert max(each.result() for each in seen) == len(specs)
