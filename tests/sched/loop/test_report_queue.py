"""Reports that wait for the loop: bounded, newest only, and small however many there are."""

import tracemalloc

from msgspec.structs import replace

from roost.common.claims import Claim
from roost.common.reports import ClaimStatus, Report, Snapshot, Usage
from roost.common.resources import Inventory, NodeSpec
from roost.sched.loop.report_queue import MAX_UNPACKED, MAX_USAGES, ReportQueue
from tests.rig.ledger import new_id

REPORT = Report("agent", new_id(), 60, 1.5, ())


def snapshot(claims=0):
    node = new_id()
    held = tuple(ClaimStatus(Claim(new_id(), new_id(), node, {node: {"VCPU": 1}})) for _ in range(claims))
    return Snapshot(NodeSpec(node, "é", {"VCPU": Inventory(8)}), 2, 5, held, {"load": 0.5})


def offer(backlog, *snapshots):
    backlog.add_snapshots(replace(REPORT, snapshots=snapshots), snapshots, 7.0)


def test_a_node_keeps_its_place_and_its_newest_snapshot_however_long_the_queue():
    backlog, first, last = ReportQueue(), snapshot(2), snapshot(2)
    between = [snapshot(9) for _ in range(MAX_UNPACKED // 10 + 100)]
    for each in (first, *between, last):
        offer(backlog, each)
    offer(backlog, replace(first, epoch=3, seq=1), replace(last, epoch=1, seq=9), replace(last, seq=4))
    expected = [replace(first, epoch=3, seq=1), *between, last]
    assert list(iter(backlog.take_snapshot, None)) == [(REPORT, each, 7.0) for each in expected]
    assert len(backlog) == 0


def test_a_long_queue_takes_a_fraction_of_the_memory_of_its_snapshots():
    def growth(keep):
        before = tracemalloc.get_traced_memory()[0]
        for _ in range(100):
            keep(snapshot(20))
        return tracemalloc.get_traced_memory()[0] - before

    backlog, plain = ReportQueue(), []
    offer(backlog, *(snapshot() for _ in range(MAX_UNPACKED + 1)))
    tracemalloc.start()
    try:
        assert growth(lambda each: offer(backlog, each)) < growth(plain.append) / 5
    finally:
        tracemalloc.stop()


def test_snapshots_are_packed_only_while_many_claims_wait():
    backlog, large, small = ReportQueue(), snapshot(MAX_UNPACKED), snapshot()
    offer(backlog, large)
    offer(backlog, small)
    backlog.take_snapshot()
    assert backlog.take_snapshot().snapshot is not small
    offer(backlog, *(snapshot() for _ in range(1000)))
    offer(backlog, small)
    assert list(iter(backlog.take_snapshot, None))[-1].snapshot is small


def test_casts_are_shed_once_there_are_too_many():
    backlog, usage = ReportQueue(), Usage(new_id(), 1, 1, new_id())
    backlog.add_usages([usage] * MAX_USAGES)
    backlog.add_usages([replace(usage, seq=2)])
    assert backlog.take_usages(2 * MAX_USAGES) == [usage] * MAX_USAGES
