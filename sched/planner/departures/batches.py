"""Reserves room for a batch: one instance, or the members of an affinity group, which get room together."""

from collections.abc import Sequence

import numpy as np

from roost.common.claims import Claim
from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.resources import cpu_count
from roost.sched.claims.reserve import MAX_BATCH_TRIES
from roost.sched.ledger.hosts import Mask
from roost.sched.planner.rehearsal import Rehearsal, Resident

Batch = tuple[Resident, ...]
Placed = dict[Batch, list[Claim]]
"""In the order in which the claims were made."""
Stranded = list[tuple[Resident, str]]


class LeavingInstances:
    """The instances of some nodes. As in a real drain, their old claims stay until all have new ones."""

    def __init__(self, rehearsal: Rehearsal, nodes: Sequence[str]) -> None:
        self.rehearsal = rehearsal
        self.among = ~rehearsal.hosts.mask_of(nodes)
        self.batches: list[Batch] = []
        """The batches that can move, largest first."""
        self.stuck: Stranded = []
        self._in_order = np.zeros(rehearsal.hosts.size)
        members: dict[str, list[Resident]] = {}
        for each in sorted((r for node in nodes for r in rehearsal.on_node.get(node, ())), key=_size, reverse=True):
            members.setdefault(each.affinity_group or each.claim.instance, []).append(each)
        for batch in members.values():
            if any(each.obstacle for each in batch):
                why = "its affinity group moves as one, and another member cannot"
                self.stuck += [(each, each.obstacle or why) for each in batch]
            else:
                self.batches.append(tuple(batch))

    def count_left(self, placed: Placed) -> int:
        return sum(map(len, self.batches)) - sum(map(len, placed))

    def row_of(self, claims: Sequence[Claim]) -> int:
        return self.rehearsal.hosts.by_id[claims[0].node].row

    def place(self, batch: Batch, row: int) -> list[Claim]:
        """Reserve the batch with its first instance on this row. Returns its claims, or none if it does not fit."""
        mark = len(self.rehearsal.cache.changes)
        first = self.rehearsal.reserve(batch[0], self.rehearsal.only(row), batch, self._in_order)
        return self._with_followers(batch, first, mark) if first else []

    def place_anywhere(self, batch: Batch, *, weighed: bool = False, last: Mask | None = None) -> list[Claim]:
        """The nodes in `last` are tried only after the others."""
        rank = None if weighed else self._in_order if last is None else self._in_order + last
        among, mark = self.among, len(self.rehearsal.cache.changes)
        for _ in range(MAX_BATCH_TRIES):
            if not (first := self.rehearsal.reserve(batch[0], among, batch, rank)):
                break
            if claims := self._with_followers(batch, first, mark):
                return claims
            among = among & ~self.rehearsal.hosts.mask_of([first.node])
        return []

    def place_rest(self, placed: Placed, *, weighed: bool = False) -> Placed:
        """Largest first. With `weighed`, the weighers choose each node, and otherwise the first that fits is taken."""
        full: set[object] = set()
        for batch in self.batches:
            if batch not in placed and batch[0].equivalence_key not in full:
                if claims := self.place_anywhere(batch, weighed=weighed):
                    placed[batch] = claims
                else:
                    full.add(batch[0].equivalence_key)
        return placed

    def stranded_by(self, placed: Placed) -> Stranded:
        """Each unplaced instance, with why. Call it while the cache has the claims of `placed`."""
        reasons: dict[object, str] = {}
        batches = [batch for batch in self.batches if batch not in placed]
        for batch in batches:
            if batch[0].equivalence_key not in reasons:
                why = self.rehearsal.why_not(batch[0], self.among, batch) or "no node has room for them all"
                reasons[batch[0].equivalence_key] = (
                    f"its group of {len(batch)} moves as one, and {why}" if batch[1:] else why
                )
        return [(each, reasons[batch[0].equivalence_key]) for batch in batches for each in batch]

    def _with_followers(self, batch: Batch, first: Claim, mark: int) -> list[Claim]:
        claims = [first]
        for each in batch[1:]:
            if not (claim := self.rehearsal.reserve(each, self.among, batch, self._in_order)):
                self.rehearsal.cache.roll_back(mark)
                return []
            claims.append(claim)
        return claims


def _size(resident: Resident) -> tuple[int, bool, int, int]:
    """Instances that need devices or cells come first, since they have fewer nodes to choose from."""
    totals = resident.shape.totals
    special = len(totals.keys() - {VCPU, MEMORY_MB, DISK_GB})
    return special, bool(resident.shape.numa), totals.get(MEMORY_MB, 0), cpu_count(totals)
