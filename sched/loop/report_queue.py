"""The queue of agents' reports that wait for the loop. It is bounded and thread-safe.

Casts are dropped once there are too many, because the next snapshot repairs their loss. Only a node's newest snapshot
is kept. When a whole fleet reports at once, the snapshots would take more memory than the ledger, so those at the back
of a long queue are compressed.
"""

import threading
import zlib
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from roost.common.reports import Report, Snapshot, Usage, parts_of

MAX_USAGES = 100_000
MAX_SNAPSHOTS = 200_000
MAX_UNPACKED = 10_000
"""Counts snapshots, and their claims, devices and NUMA cells."""

_decode = msgspec.json.Decoder(Snapshot).decode


class _Waiting(NamedTuple):
    order: tuple[int, int]
    report: Report
    """Without its snapshots."""
    snapshot: Snapshot | bytes
    arrived_at: float


class QueuedSnapshot(NamedTuple):
    report: Report
    snapshot: Snapshot
    at: float


class ReportQueue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._usages: deque[Usage] = deque()
        self._snapshots: OrderedDict[str, _Waiting] = OrderedDict()
        self._unpacked = 0

    def __len__(self) -> int:
        return len(self._usages) + len(self._snapshots)

    def __contains__(self, node: object) -> bool:
        """Whether a snapshot of the node with this id waits."""
        return node in self._snapshots

    def add_usages(self, usages: Iterable[Usage]) -> None:
        with self._lock:
            if len(self._usages) < MAX_USAGES:
                self._usages.extend(usages)

    def add_snapshots(self, report: Report, snapshots: Sequence[Snapshot], arrived_at: float) -> None:
        report, crowded = replace(report, snapshots=()), self._unpacked > MAX_UNPACKED
        for snapshot in snapshots:
            kept = zlib.compress(msgspec.json.encode(snapshot), 1) if crowded else snapshot
            key, new = snapshot.spec.id, _Waiting((snapshot.epoch, snapshot.seq), report, kept, arrived_at)
            with self._lock:
                old = self._snapshots.get(key)
                if old.order <= new.order if old else len(self._snapshots) < MAX_SNAPSHOTS:
                    self._snapshots[key] = new
                    self._unpacked += _size_of(kept) - (_size_of(old.snapshot) if old else 0)

    def take_usages(self, limit: int) -> list[Usage]:
        with self._lock:
            return [self._usages.popleft() for _ in range(min(len(self._usages), limit))]

    def take_snapshot(self) -> QueuedSnapshot | None:
        """The snapshot of the node that has waited longest."""
        with self._lock:
            if not self._snapshots:
                return None
            _, (_, report, kept, at) = self._snapshots.popitem(last=False)
            self._unpacked -= _size_of(kept)
        return QueuedSnapshot(report, _decode(zlib.decompress(kept)) if isinstance(kept, bytes) else kept, at)

    def clear(self) -> None:
        with self._lock:
            self._usages.clear()
            self._snapshots.clear()
            self._unpacked = 0


def _size_of(kept: Snapshot | bytes) -> int:
    return 0 if isinstance(kept, bytes) else 1 + len(kept.held) + parts_of(kept.spec)
