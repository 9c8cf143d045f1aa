"""The conductor's threads, on a runner whose every step the test lets go."""

import queue
import threading
import time
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from roost.conductor.engine.lanes import MAX_SELECT_THREADS, Engine


class Item(NamedTuple):
    id: str
    todo: str | None
    version: int = 0
    batch: None = None
    changed_at: float = 0
    request_id: str = ""


class Step(NamedTuple):
    instance: Item
    step: str

    @property
    def lane(self):
        return ("select", self.instance.id) if self.step == "select" else ("send", "agent")


class Table:
    """Stands in for the runner and its store. No lease ever runs out, so only the engine's memory resumes work."""

    def __init__(self):
        self.rows, self.done, self.may_return = {}, queue.Queue(), threading.Event()
        self.store = SimpleNamespace(
            clock=time.time,
            due=lambda *_: [],
            postpone=lambda *_: None,
            with_batches=list,
            get=lambda ids: [self.rows[k] for k in ids],
        )

    def plan(self, item):
        if item.todo == "raise":
            raise ValueError("no such workflow")
        return Step(item, item.todo) if item.todo else None

    def run(self, lane):
        swaps = [(item, Item(item.id, None, item.version + 1)) for item, _ in lane]
        self.rows.update((new.id, new) for _, new in swaps)
        for _, step in lane:
            self.done.put(step)
        self.may_return.wait(30)
        return swaps


@pytest.fixture
def running():
    table = Table()
    engine = Engine(table)
    engine.start()
    yield table, engine
    table.may_return.set()
    engine.stop()


def test_work_that_comes_just_as_a_step_is_stored_does_not_wait_for_the_lease(running):
    table, engine = running
    engine.push([Item("a", "build")])
    assert table.done.get(timeout=30) == "build"
    table.rows["a"] = Item("a", "delete", 2)
    engine.push([table.rows["a"]])
    table.may_return.set()
    assert table.done.get(timeout=10) == "delete"


def test_an_instance_that_cannot_be_planned_holds_up_no_other(running, caplog):
    table, engine = running
    engine.push([Item("a", "raise"), Item("b", "build")])
    assert table.done.get(timeout=30) == "build"
    assert "no such workflow" in caplog.text


def test_a_crowd_of_requests_takes_a_bounded_number_of_threads_and_holds_up_no_order(running):
    table, engine = running
    engine.push([Item(str(n), "select") for n in range(100)])
    engine.push([Item("a", "build")])
    first = [table.done.get(timeout=30) for _ in range(MAX_SELECT_THREADS + 1)]
    assert (first.count("build"), table.done.qsize()) == (1, 0)
    table.may_return.set()
    assert {table.done.get(timeout=30) for _ in range(100 - MAX_SELECT_THREADS)} == {"select"}
