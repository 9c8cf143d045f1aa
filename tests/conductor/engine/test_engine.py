"""The conductor's threads, on a runner whose every step the test lets go."""

import queue
import threading
import time
from collections import Counter
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from roost.common.daemon.threads import spawn
from roost.conductor.engine import lanes
from roost.conductor.engine.lanes import Engine
from roost.conductor.engine.runner import Lane
from roost.conductor.engine.shares import MAX_IN_PROGRESS


class Item(NamedTuple):
    id: str
    todo: str | None
    version: int = 0
    project: str = "ours"
    agent: str = "agent"
    batch: str | None = None
    changed_at: float = 0
    request_id: str = ""
    shared: tuple = ()


class Step(NamedTuple):
    instance: Item
    step: str

    @property
    def lane(self):
        item = self.instance
        if self.step in ("select", "survey"):
            return Lane(self.step, item.batch or item.id, item.project)
        return Lane("send", item.agent, item.project)


class Table:
    """Stands in for the runner and its store. No lease ever runs out, so only what is put in `due` is swept."""

    def __init__(self):
        self.rows, self.due, self.done, self.may_return = {}, {}, queue.Queue(), threading.Event()
        self.ran = []
        self.store = SimpleNamespace(
            clock=time.time,
            due_projects=lambda _: list(self.due),
            due=lambda project, limit, *_: self.due[project][:limit],
            postpone=lambda *_: None,
            with_batches=list,
            get=lambda ids: [self.rows[k] for k in ids],
        )

    def plan(self, item):
        if item.todo == "raise":
            raise ValueError("no such workflow")
        return Step(item, item.todo) if item.todo else None

    def run(self, lane, ping):
        swaps = [(item, Item(item.id, None, item.version + 1)) for item, _ in lane]
        self.rows.update((new.id, new) for _, new in swaps)
        for item, step in lane:
            self.ran.append((item, ping))
            self.done.put(step)
        self.may_return.wait(30)
        return swaps


class Held:
    """An engine whose threads run only when the test says so, on a clock that the test moves."""

    def __init__(self):
        self.table, self.threads, self.now = Table(), [], 0
        self.table.may_return.set()
        self.engine = Engine(self.table, self.threads.append, lambda: self.now)

    def wait(self, seconds):
        self.now += seconds
        self.engine.sweep()

    def run(self, index):
        """What that thread works on, and whether it pings first."""
        self.table.ran.clear()
        self.threads.pop(index)()
        return list(self.table.ran)


@pytest.fixture
def running():
    table = Table()
    engine = Engine(table)
    engine.start()
    yield table, engine
    table.may_return.set()
    engine.stop()


def flood(count, todo, project="flood"):
    return [Item(f"{project}-{todo}-{n}", todo, project=project, agent=f"dead-{n}") for n in range(count)]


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


def test_an_order_gets_a_thread_while_all_those_for_agents_wait_in_vain(running):
    table, engine = running
    engine.push([*flood(lanes.AGENT_THREADS, "stop", "ours"), Item("a", "build")])
    while table.done.get(timeout=20) != "build":
        pass
    assert engine.in_progress == lanes.AGENT_THREADS + 1


@pytest.mark.parametrize("todo", ["select", "stop", "survey"])
def test_one_project_s_flood_leaves_threads_for_another(todo):
    held, ours = Held(), Item("a", todo)
    held.engine.push(flood(2000, todo))
    held.engine.push([ours])
    assert held.run(-1) == [(ours, False)]
    while held.threads:
        held.run(0)
    assert held.engine.in_progress == 0


def test_a_project_has_one_large_batch_at_the_scheduler_at_a_time():
    held = Held()
    for batch in "abc":
        held.engine.push([Item(f"{batch}{n}", "select", batch=batch) for n in range(1000)])
    assert len(held.threads) == 1
    assert [len(held.run(0)) for _ in range(3)] == [1000] * 3


def test_an_order_does_not_queue_behind_another_project_s_to_the_same_agent():
    held, ours = Held(), Item("a", "build")
    held.engine.push([each._replace(agent="agent") for each in flood(5000, "build")])
    held.engine.push([ours])
    assert held.run(1) == [(ours, False)]


def test_a_free_thread_goes_to_the_project_that_has_fewest():
    held, ours = Held(), Item("a", "select")
    for project in "pqrs":
        held.engine.push(flood(100, "select", project))
    held.engine.push([ours])
    assert len(held.threads) == lanes.SELECT_THREADS
    held.run(0)
    assert held.run(-1) == [(ours, False)]


def test_agents_that_have_just_died_leave_a_thread_for_their_project_s_next_order():
    held, healthy = Held(), Item("a", "build")
    held.engine.push(flood(800, "stop", "ours"))
    held.wait(1)
    held.engine.push([healthy])
    assert held.run(-1) == [(healthy, True)]


def test_the_engine_leaves_the_bus_senders_whatever_hangs():
    held = Held()
    for project in "pqrstu":
        for todo in ("select", "stop", "survey"):
            held.engine.push(flood(300, todo, project))
            held.wait(lanes.STALL_S)
    assert lanes.AGENT_THREADS < len(held.threads) <= 192  # the bus has 256


def test_one_project_cannot_fill_the_limit_on_instances_in_progress():
    held, ours = Held(), Item("a", "select")
    items = flood(MAX_IN_PROGRESS, "select")
    for start in range(0, len(items), 1000):
        held.engine.push(items[start : start + 1000])
    assert held.engine.in_progress == MAX_IN_PROGRESS // 2
    held.engine.push([ours])
    assert held.run(-1) == [(ours, False)]


def test_a_sweep_takes_from_every_project_that_has_work_due():
    held = Held()
    held.table.due = {"flood": flood(5000, "select"), "ours": [Item("a", "select")]}
    held.wait(0)
    held.table.due = {}
    projects = Counter(item.project for _ in range(held.engine.in_progress) for item, _ in held.run(0))
    assert projects == {"flood": lanes.INSTANCES_PER_SWEEP // 2, "ours": 1}


def test_the_start_of_a_thread_holds_up_no_other_project():
    table, started, may_start = Table(), queue.Queue(), threading.Event()

    def start(work):
        started.put(work)
        may_start.wait(60)

    engine = Engine(table, start)
    pushes = [spawn(partial(engine.push, flood(1, "build", project))) for project in ("one", "other")]
    try:
        assert len({started.get(timeout=30) for _ in pushes}) == 2
    finally:
        may_start.set()
