import contextlib
import itertools
import threading
import time

import pytest
from msgspec.structs import replace

from roost.common.daemon.threads import spawn
from roost.common.db import schema
from roost.common.db.engine import Database
from roost.common.instances import InstanceState, Placing
from roost.conductor.state import pacing
from roost.conductor.state.instance import Instance
from roost.conductor.state.pacing import LONGEST_PAUSE_S, PIECE, RECENT_S, WRITES_PER_PROJECT, Pacer
from roost.conductor.state.store import InstanceStore
from tests.rig.ledger import new_id

BATCH = range(3 * PIECE)


class Machine:
    def __init__(self):
        self.now, self.cpu_s, self.pauses = 0.0, 0.0, []
        self.pacer = Pacer(self.sleep, lambda: self.now, lambda: self.cpu_s)

    def sleep(self, seconds):
        self.pauses.append(seconds)
        self.now += seconds

    def work(self, seconds):
        self.now, self.cpu_s = self.now + seconds, self.cpu_s + seconds

    def write(self, project, items=("one",), piece_s=0.0):
        written = []
        with self.pacer.writing(project, len(items)):
            for piece in self.pacer.pieces(items, project):
                written += piece
                self.work(piece_s)
        assert written == list(items)


def test_a_batch_pauses_for_as_long_as_it_has_worked_while_another_project_writes():
    machine = Machine()
    machine.write("quiet")
    machine.write("loud")
    machine.write("loud", BATCH, 0.01)
    assert machine.pauses == pytest.approx([0.01, 0.01])


def test_a_pause_has_a_limit():
    machine = Machine()
    machine.work(60)
    machine.write("quiet")
    machine.write("loud", BATCH)
    assert machine.pauses == pytest.approx([LONGEST_PAUSE_S])


def test_nothing_pauses_for_its_own_project_for_another_batch_or_for_an_old_write():
    machine = Machine()
    machine.write("quiet")
    machine.work(2 * RECENT_S)
    machine.write("loud", piece_s=0.01)
    machine.write("loud", BATCH, 0.01)
    machine.work(2 * RECENT_S)
    machine.write("other", BATCH, 0.01)
    machine.write("loud", BATCH, 0.01)
    machine.write("quiet", piece_s=0.01)
    machine.write("loud", piece_s=0.01)
    assert machine.pauses == []


@pytest.mark.parametrize("longest_wait_s", [600, 0.01])
def test_a_projects_writes_wait_for_its_own_but_not_for_ever(monkeypatch, longest_wait_s):
    monkeypatch.setattr(pacing, "LONGEST_WAIT_S", longest_wait_s)
    machine, written = Machine(), threading.Event()
    with contextlib.ExitStack() as stuck:
        for _ in range(WRITES_PER_PROJECT):
            stuck.enter_context(machine.pacer.writing("loud", 1))
        spawn(lambda: machine.write("loud") or written.set())
        machine.write("quiet")
        assert written.wait(60) if longest_wait_s < 1 else not written.wait(0.1)
    assert written.wait(60)


def test_the_store_pauses_within_a_batch_and_stores_all_of_it(database_url):
    def instances(project, count):
        keys = [new_id() for _ in range(count)]
        return [Instance(key, key, project, "u", "req", Placing(), InstanceState.SCHEDULING) for key in keys]

    pauses = []
    with contextlib.closing(Database(database_url)) as database:
        schema.sync(database)
        store = InstanceStore(database, time.time, pacer=Pacer(pauses.append, lambda: 0, itertools.count().__next__))
        store.add(instances("quiet", 1))
        added = store.add(instances("loud", PIECE + 1))
        assert len(pauses) == 4  # two pieces of rows, and two of events
        store.swap([(each, replace(each, state=InstanceState.ERROR)) for each in added])
        assert len(pauses) == 8
        assert [each.state for each in store.get([each.id for each in added])] == [InstanceState.ERROR] * len(added)
        events = [(event.what, event.instance) for event in store.history.page("loud", 0, 1000)]
    assert events == [(what, each.id) for what in ("requested", "error") for each in added]
