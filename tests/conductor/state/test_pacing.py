import contextlib
import threading

import pytest

from roost.common.daemon.threads import spawn
from roost.conductor.state import pacing
from roost.conductor.state.pacing import LONGEST_PAUSE_S, PIECE, RECENT_S, WRITES_PER_PROJECT, Pacer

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
