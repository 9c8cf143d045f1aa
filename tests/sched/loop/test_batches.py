"""The loop's batches, a turn at a time."""

import pytest

from roost.common.context import Context
from roost.common.errors import Busy, Conflict, Unavailable
from roost.common.reports import Usage
from roost.sched.ledger.records import Aggregate
from tests.rig.ledger import new_id
from tests.rig.loops import HandLoop, node_id, report_of


def test_one_turn_commits_the_writes_and_reports_and_then_answers_the_reads(database, clock):
    loop = HandLoop(database, clock)
    read = loop.submit_read(Context(), lambda cache: (list(cache.aggregates), len(cache.heartbeats)))
    write = loop.submit_write(Context(), lambda cache: cache.put(Aggregate("a", "a")))
    loop.offer_report(report_of("A"))
    assert (read.done(), write.done(), loop.depth, loop.backlog) == (False, False, 2, 1)
    assert loop.turn()
    assert (read.result(0), write.result(0)) == ((["a"], 1), None)
    assert HandLoop(database, clock).heard() == {"A"}


def test_a_job_expires_on_the_loops_clock(database, clock):
    loop = HandLoop(database, clock)
    late, patient = (loop.submit_write(Context(timeout_s=seconds), bool) for seconds in (5, 7))
    clock.elapsed += 6
    loop.turn()
    assert (type(late.exception(0)), patient.result(0)) == (Busy, True)


def test_a_turn_without_the_database_fails_the_callers_and_keeps_the_reports(database, clock):
    loop = HandLoop(database, clock)
    loop.store.away = True
    write = loop.submit_write(Context(), bool)
    loop.offer_report(report_of("A"))
    assert not loop.turn()
    with pytest.raises(Unavailable):
        write.result(0)
    loop.store.away = False
    assert loop.heard() == {"A"}


def test_a_batch_that_is_run_again_loses_nothing_and_answers_from_its_last_run(database, clock):
    loop, runs, dropped = HandLoop(database, clock), [], new_id()

    def refused_at_first(cache):
        runs.append(None)
        if len(runs) == 1:
            raise Conflict("taken")
        cache.put(Aggregate("a", "a"))
        return len(runs)

    loop.offer_report(report_of("A"))
    loop.turn()
    loop.store.losing = True
    write = loop.submit_write(Context(), refused_at_first)
    loop.offer_usages([Usage(node=node_id("A"), epoch=1, seq=10**9, claim=dropped)])
    loop.offer_report(report_of("B"))
    assert loop.turn()
    assert write.result(0) == 2
    other = HandLoop(database, clock)
    assert other.heard() == {"A", "B"}
    assert (list(other.store.cache.aggregates), list(other.store.cache.tombstones[node_id("A")])) == (["a"], [dropped])
