"""Schedulers and conductors that write through different nodes of a Galera cluster."""

import contextlib
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from roost.common.context import Context, Role
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.errors import NotAuthenticated, Unavailable
from roost.common.http.tokens import Tokens
from roost.conductor.state.store import InstanceStore
from roost.sched.ledger.records import Aggregate
from roost.sched.ledger.store import CHANGE_LOG, LedgerStore
from roost.sched.ledger.turns import Turns
from roost.sched.loop.loop import Loop
from roost.testing import wait_until
from roost.testing.cloud import Cloud
from tests.rig.database_clusters import Galera
from tests.rig.relay import Relay

pytestmark = [pytest.mark.long, pytest.mark.servers]

FLEET = {"nodes": [{"name": "cn-{n}", "count": 2, "resources": {"VCPU": 8}}]}


@pytest.fixture(scope="module")
def galera():
    with Galera() as cluster:
        yield cluster


@pytest.fixture
def urls(galera):
    return galera.new_urls()


@pytest.fixture
def databases(urls):
    with contextlib.ExitStack() as stack:
        databases = [stack.enter_context(contextlib.closing(Database(url))) for url in urls]
        assert len({schema.sync(database) for database in databases}) == 1
        yield databases


@pytest.fixture
def loops(databases):
    loops = [Loop(LedgerStore(database)) for database in databases]
    for loop in loops:
        loop.start()
    yield loops
    for loop in loops:
        loop.stop()


def count(cache):
    """Add an aggregate whose name depends on all earlier writes."""
    name = str(len(cache.aggregates))
    cache.put(Aggregate(name, name))
    return name


def tickets(database):
    with database.reading() as connection:
        return connection.execute(CHANGE_LOG.select().where(CHANGE_LOG.c.position < 0)).all()


def test_no_write_fails_and_no_read_misses_one(loops, databases):
    def write_and_read(number):
        name = loops[number % 3].write(Context(), count)
        assert loops[(number + 1) % 3].read(Context(), lambda cache: name in cache.aggregates)
        return int(name)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write_and_read, range(400))) == list(range(400))
    assert tickets(databases[0]) == []


def test_a_long_decision_is_not_starved_by_a_stream_of_short_ones(databases):
    slow, quick, done, runs = LedgerStore(databases[0]), LedgerStore(databases[1]), threading.Event(), itertools.count()

    def stream():
        while not done.is_set():
            quick.transact(count)

    def slowly(cache):
        time.sleep(0.5)
        name = f"slow-{next(runs)}"
        cache.put(Aggregate(name, name))

    with ThreadPoolExecutor(1) as pool:
        streaming = pool.submit(stream)
        try:
            wait_until(lambda: quick.cache.aggregates)
            for _ in range(3):
                slow.transact(slowly)
        finally:
            done.set()
        streaming.result()
    quick.refresh()
    assert sum(name.startswith("slow") for name in quick.cache.aggregates) == 3


def test_the_ticket_of_a_dead_scheduler_runs_out(databases):
    Turns(databases[0], CHANGE_LOG).wait(0)
    assert len(tickets(databases[1])) == 1
    store = LedgerStore(databases[1])
    store.transact(count)
    assert (list(store.cache.aggregates), tickets(databases[0])) == (["0"], [])


def test_of_conductors_that_swap_the_same_version_one_wins(urls, databases, tmp_path):
    with Cloud(tmp_path, FLEET, transport="local", database=urls[0]) as cloud:
        key = cloud.build("web", {"VCPU": 1}).id
    stores = [InstanceStore(database, time.time) for database in databases]

    def swap_often(store):
        won = []
        while len(won) < 40:
            [old] = store.get([key])
            won += [new.version for _, new in store.swap([(old, replace(old, request_id=f"req-{old.version}"))])]
        return won

    [before] = stores[0].get([key])
    with ThreadPoolExecutor(3) as pool:
        versions = sorted(itertools.chain(*pool.map(swap_often, stores)))
    assert versions == list(range(before.version + 1, before.version + 121))


def test_a_token_works_and_is_revoked_on_every_node_at_once(databases):
    for number in range(100):
        token = Tokens(databases[0]).create(f"t{number}", Role.READER)
        assert Tokens(databases[1]).authenticate(token, "req").role is Role.READER
    Tokens(databases[2]).revoke("t99")
    with pytest.raises(NotAuthenticated):
        Tokens(databases[1]).authenticate(token, "req")


def test_daemons_go_on_through_another_node_when_theirs_dies(galera, urls, tmp_path, caplog):
    """This is the last test, since it leaves the cluster a node short."""
    with (
        Relay(galera.nodes[2].port) as address,
        Cloud(tmp_path, FLEET, transport="local", database=address.before(urls[2])) as cloud,
    ):
        before = cloud.build("before", {"VCPU": 1})
        galera.nodes[2].stop(signal.SIGKILL)
        address.lead_to(galera.nodes[1].port)

        def is_back():
            with contextlib.suppress(Unavailable):
                cloud.database.check_writes()
                return cloud.instance("before")

        assert wait_until(is_back).claim == before.claim
        assert cloud.build("after", {"VCPU": 1}).state == "active"
    assert "Traceback" not in caplog.text
