"""One project's work, however much or however slow, does not hold up another's."""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from roost.common.context import Context
from roost.common.errors import Busy, NoValidHost, Waiting
from roost.common.requests import Request
from roost.sched.claims.piecewise import PiecewiseRequest
from roost.sched.decision.policy import load_policy
from roost.sched.ledger.records import Aggregate
from roost.sched.loop.loop import MAX_INSTANCES_WAITING, MAX_JOBS
from roost.sched.loop.time_slice import PIECE_S
from roost.sched.queue import intake
from roost.testing import wait_until
from tests.rig.ledger import configured, new_id
from tests.rig.loops import HandLoop, report_of

NOISY, QUIET = Context(project_id="noisy"), Context(project_id="quiet")


def taking(clock, seconds, done, name):
    def work(cache):
        clock.elapsed += seconds
        done.append(name)

    return work


@pytest.mark.parametrize("submit", ["submit_write", "submit_read"])
def test_a_flood_is_overtaken(database, clock, submit):
    loop, done = HandLoop(database, clock), []
    for _ in range(50):
        getattr(loop, submit)(NOISY, taking(clock, 0.03, done, "noisy"))
    loop.turn()
    for _ in range(5):
        getattr(loop, submit)(QUIET, taking(clock, 0.001, done, "quiet"))
    for _ in range(3):
        loop.turn()
    assert done[:6] == ["noisy", *["quiet"] * 5]


def test_a_full_queue_sheds_from_the_project_that_filled_it(database, clock):
    loop = HandLoop(database, clock)
    flood = [loop.submit_write(NOISY, bool, MAX_INSTANCES_WAITING)]
    flood += [loop.submit_read(NOISY, bool) for _ in range(MAX_JOBS - 1)]
    with pytest.raises(Busy):
        loop.submit_read(NOISY, bool)
    batch = loop.submit_write(QUIET, bool, 1000)
    assert (type(flood[-1].exception(0)), loop.depth) == (Busy, MAX_JOBS)
    while loop.depth:
        loop.turn()
    assert batch.result(0)


def test_a_short_job_is_committed_before_another_projects_batch_begins(database, clock):
    loop = HandLoop(database, clock)
    short = loop.submit_write(QUIET, lambda cache: cache.put(Aggregate("a", "a")))
    batch = loop.submit_write(NOISY, lambda cache: short.done(), 1000)
    while loop.depth:
        loop.turn()
    assert batch.result(0)


def test_a_job_that_fills_a_column_gives_way_unless_it_has_changed_the_ledger(database, clock):
    loop = HandLoop(database, clock)
    loop.offer_report(report_of(*(f"cn-{n}" for n in range(300))))
    loop.turn()

    def slowly(host):
        clock.elapsed += 0.0001
        return 1

    def fill(key):
        return lambda cache: cache.hosts.column(key, slowly).sum()

    slow, quick = loop.submit_write(NOISY, fill("a"), resumable=True), loop.submit_read(QUIET, bool)
    loop.turn()
    assert (slow.done(), quick.done()) == (False, True)
    loop.turn()
    assert slow.result(0) == 300

    slow = loop.submit_write(NOISY, lambda cache: cache.put(Aggregate("a", "a")) or fill("b")(cache), resumable=True)
    loop.submit_read(QUIET, bool)
    loop.turn()
    assert slow.result(0) == 300


def submit_slow_batch(loop, clock, request):
    pieces = PiecewiseRequest(load_policy(configured()), request, new_id(), random.Random(0))

    def slowly(cache):
        clock.elapsed += 2 * PIECE_S
        return pieces.reserve_piece(cache, 1e9)

    return loop.submit_write(NOISY, slowly, len(request.instances), resumable=True)


@pytest.mark.parametrize("losing", [False, True], ids=["committed", "lost once"])
@pytest.mark.parametrize(("count", "left"), [(16, 16), (17, 0)], ids=["placed", "refused"])
def test_a_slow_batch_is_reserved_in_pieces_and_still_all_or_none(database, clock, count, left, losing):
    loop = HandLoop(database, clock)
    loop.offer_report(report_of("A", "B"))
    loop.turn()
    loop.store.losing = losing
    request = Request(tuple(new_id() for _ in range(count)), {"VCPU": 1})
    batch, turns = submit_slow_batch(loop, clock, request), 0
    while not batch.done():
        other, turns = loop.submit_read(QUIET, bool), turns + 1
        loop.turn()
        assert other.done()

    result = batch.result()
    assert turns > 4
    assert HandLoop(database, clock).read(QUIET, lambda cache: len(cache.claims)) == left
    if left:
        assert [answer[0].decision.instance for answer in result] == list(request.instances)
        assert len(result[0]) == 2
    else:
        assert (type(result), result.explanation["placed"]) == (NoValidHost, 16)


@pytest.mark.parametrize("instances", [1, MAX_INSTANCES_WAITING], ids=["many calls", "many instances"])
def test_a_batch_that_has_begun_is_not_shed_or_overtaken_in_its_own_projects_flood(database, clock, instances):
    loop, overtaken = HandLoop(database, clock), []
    loop.offer_report(report_of("A", "B"))
    loop.turn()
    batch = submit_slow_batch(loop, clock, Request(tuple(new_id() for _ in range(16)), {"VCPU": 1}))
    while not batch.done():
        with pytest.raises(Busy):
            while True:
                loop.submit_write(NOISY, lambda cache: overtaken.append(len(cache.claims) < 16), instances)
        loop.submit_read(QUIET, bool)
        loop.turn()
    loop.turn()
    assert (len(batch.result()), set(overtaken)) == (16, {False})


SLOW = """
import time

from roost.sched.filters.base import Filter


class Slow(Filter):
    def rules(self, hosts, ask, alive):
        time.sleep(0.1 * (ask.request.project == "noisy"))
        return ()
"""


@pytest.mark.long
def test_over_rpc_another_project_is_served_while_a_slow_batch_is_under_way(local_cloud, install):
    install("slow_filter", SLOW, "[roost.filters]\nSlow = slow_filter:Slow\n")
    fleet = {"nodes": [{"name": "A", "resources": {"VCPU": 20, "MEMORY_MB": 1}}]}
    cloud = local_cloud(fleet, {"filter_scheduler": {"enabled_filters": "Slow"}})

    def ask(project, count, resources):
        request = Request(tuple(new_id() for _ in range(count)), resources, project=project)
        return cloud.scheduler.select_destinations(Context(), request)

    with ThreadPoolExecutor() as callers:
        batch = callers.submit(ask, "noisy", 21, {"VCPU": 1})
        wait_until(lambda: cloud.used("A"))
        ask("quiet", 1, {"MEMORY_MB": 1})
        assert not batch.done()
        with pytest.raises(NoValidHost, match="room for only 20"):
            batch.result()
    assert (cloud.used("A"), len(cloud.scheduler.get_refusals(Context()))) == ({"MEMORY_MB": 1}, 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("project", "queue", "answer"),
    [("quiet", False, NoValidHost), ("noisy", False, NoValidHost), ("noisy", True, Waiting)],
    ids=["in one piece", "in several", "queued"],
)
def test_an_unplaced_batch_is_freed_without_a_collection(local_cloud, install, monkeypatch, project, queue, answer):
    def watched(*arguments):
        batch = PiecewiseRequest(*arguments)
        batches.append(weakref.ref(batch))
        return batch

    install("slow_filter", SLOW, "[roost.filters]\nSlow = slow_filter:Slow\n")
    fleet = {"nodes": [{"name": "A", "resources": {"VCPU": 6}}]}
    cloud = local_cloud(fleet, {"filter_scheduler": {"enabled_filters": "Slow"}})
    cloud.scheduler.select_destinations(Context(), Request((new_id(),), {"VCPU": 1}))
    request = Request(tuple(new_id() for _ in range(6)), {"VCPU": 1}, project=project, queue=queue)
    batches = []
    monkeypatch.setattr(intake, "PiecewiseRequest", watched)
    gc.disable()
    try:
        with pytest.raises(answer):
            cloud.scheduler.select_destinations(Context(), request)
        wait_until(lambda: batches[0]() is None)
    finally:
        gc.enable()
