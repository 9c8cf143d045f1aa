"""Moves instances on a private cache, through the real filters and fitting, and takes moves back."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from roost.common.claims import Claim, disk_provider
from roost.common.errors import InvalidInput
from roost.common.instances import Operation
from roost.common.names import DISK_GB, VCPU
from roost.common.planning.plans import PlannedMove
from roost.common.planning.problems import Cohort
from roost.common.requests import GroupPolicy, Move
from roost.common.resources import Amounts
from roost.common.shape import Shape, parse_shape
from roost.sched.claims.lifecycle import ClaimEvent, admit, advance
from roost.sched.claims.reserve import reserve_fit
from roost.sched.decision import refusal
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.filters.capacity import free_with_pools
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState, Mask, Vector
from roost.sched.ledger.records import ClaimRecord
from roost.sched.request import Ask


@dataclasses.dataclass(eq=False, slots=True)
class Resident:
    """An instance, in the claim that it lives in at this point of the rehearsal."""

    claim: Claim
    cohort: Cohort
    policy: Policy
    shape: Shape
    obstacle: str

    @property
    def demand(self) -> Amounts:
        """What it needs at another node. A disk on a pool stays where it is."""
        totals = self.shape.totals
        return {name: amount for name, amount in totals.items() if name != DISK_GB} if self.claim.pool else totals

    @property
    def equivalence_key(self) -> tuple[int, str]:
        """Equal for instances that the filters cannot tell apart."""
        return id(self.cohort), self.claim.pool

    @property
    def affinity_group(self) -> str | None:
        group = self.cohort.request.group
        return group.id if group and group.policy is GroupPolicy.AFFINITY else None


class RehearsedMove(NamedTuple):
    resident: Resident
    old: Claim
    new: Claim
    mark: int
    """How many changes the cache had before it."""


class Rehearsal:
    def __init__(
        self, cache: Cache, policy: Policy, cohorts: Sequence[Cohort], now: float, policies: Sequence[Policy] = ()
    ) -> None:
        """`policies`, if given, has a policy for each cohort. Each must come from `for_rehearsals`."""
        self.cache, self.hosts, self.now = cache, cache.hosts, now
        self.policy = for_rehearsals(policy)
        self.moves: list[RehearsedMove] = []
        self.on_node: dict[str, list[Resident]] = {}
        self._rng = random.Random(0)
        self._claim_ids = (f"rehearsed-{number}" for number in itertools.count())
        for cohort, own in zip(cohorts, policies or [self.policy] * len(cohorts), strict=True):
            shape, obstacle = _shape_of(cohort, own)
            for record in filter(None, map(cache.claims.get, cohort.claims)):
                self.on_node.setdefault(record.claim.node, []).append(
                    Resident(record.claim, cohort, own, shape, obstacle)
                )

    def residents_on(self, node: str) -> list[Resident]:
        """In an order that does not depend on how they came there."""
        return sorted(self.on_node.get(node, ()), key=lambda each: each.claim.instance)

    def only(self, row: int) -> Mask:
        mask = np.zeros(self.hosts.size, np.bool_)
        mask[row] = True
        return mask

    def free(self, names: Sequence[str]) -> Vector:
        """By row and resource class. Each node counts the whole of its pools."""
        return np.stack([free_with_pools(self.hosts, name) for name in names], axis=1)

    @contextlib.contextmanager
    def deciding(self, resident: Resident, among: Mask, batch: Sequence[Resident] = ()) -> Iterator[Decision]:
        """The decision for a move to another of these nodes. `batch` has all that move together."""
        ask = self._ask(resident, batch)
        among = among & self.policy.candidates(self.hosts)
        among[self.hosts.by_id[resident.claim.node].row] = False
        # Its own node is excluded, so only its claims elsewhere, and on pools, need to count as free.
        held_elsewhere = len(ask.held) > 1 or not self.cache.pools.keys().isdisjoint(resident.claim.allocations)
        keeps_disk = not (ask.request.move and ask.request.move.copy_of)
        with self.cache.released_for(ask.instance, disk=keeps_disk) if held_elsewhere else contextlib.nullcontext():
            yield Decision(self.hosts, resident.policy, ask, among)

    def reserve(
        self, resident: Resident, among: Mask, batch: Sequence[Resident] = (), rank: Vector | None = None
    ) -> Claim | None:
        """Claim the node of lowest `rank` that fits; with no rank, the one that the weighers choose."""
        with self.deciding(resident, among, batch) as decision:
            found = next(
                decision.fits() if rank is None else filter(None, map(decision.fit_row, _by(rank, decision))), None
            )
        return found and reserve_fit(self.policy, decision.ask, *found, next(self._claim_ids), "").claim

    def release(self, claim: Claim) -> None:
        advance(self.cache, ClaimEvent.REPORT_GONE, self.cache.claims[claim.id])

    def why_not(self, resident: Resident, among: Mask, batch: Sequence[Resident] = ()) -> str:
        with self.deciding(resident, among, batch) as decision:
            if next(decision.fits(), None):
                return ""
            return refusal.explain(decision).summary if decision.among.any() else "no other node is left"

    def move(self, resident: Resident, among: Mask, rank: Vector) -> HostState | None:
        """A whole migration: the new claim is made, and the old one goes."""
        mark, old = len(self.cache.changes), resident.claim
        if (new := self.reserve(resident, among, rank=rank)) is None:
            return None
        self.release(old)
        self._rehome(resident, new)
        self.moves.append(RehearsedMove(resident, old, new, mark))
        return self.hosts.by_id[new.node]

    def take_back(self, keep: int) -> None:
        """Undo all but the first `keep` moves."""
        while len(self.moves) > keep:
            last = self.moves.pop()
            self.cache.roll_back(last.mark)
            self._rehome(last.resident, last.old)

    def repeat(self, moves: Sequence[RehearsedMove]) -> None:
        """Make again the moves that were taken back, from the state in which they were made."""
        for move in moves:
            mark = len(self.cache.changes)
            admit(self.cache, ClaimEvent.RESERVE_TO_MOVE, [ClaimRecord(move.new)])
            self.release(move.old)
            self._rehome(move.resident, move.new)
            self.moves.append(move._replace(mark=mark))

    @contextlib.contextmanager
    def as_before(self, first: int) -> Iterator[None]:
        """Within the block, the cache is as it was before the moves from `first` on."""
        changes = self.cache.changes[self.moves[first].mark :] if first < len(self.moves) else []
        for change in reversed(changes):
            self.cache.apply(change.kind, change.id, change.old)
        try:
            yield
        finally:
            for change in changes:
                self.cache.apply(change.kind, change.id, change.new)

    def planned(self, resident: Resident, old: Claim, new: Claim, gain: float = 0, purpose: str = "") -> PlannedMove:
        source, destination = self.cache.providers[old.node].name, self.cache.providers[new.node].name
        operation, gain = resident.cohort.operation, round(gain, 6)
        return PlannedMove(
            "", old.instance, source, destination, old.node, new.node, operation, gain, purpose, old.group
        )

    def _rehome(self, resident: Resident, claim: Claim) -> None:
        self.on_node[resident.claim.node].remove(resident)
        self.on_node.setdefault(claim.node, []).append(resident)
        resident.claim = claim

    def _ask(self, resident: Resident, batch: Sequence[Resident]) -> Ask:
        claim, cohort = resident.claim, resident.cohort
        move = Move(
            pool=disk_provider(claim.allocations, claim.node) if claim.pool else None,
            copy_of=claim.id if cohort.copies_disk and not claim.pool else None,
            fenced=claim.node if cohort.operation is Operation.EVACUATE else None,
            companions=tuple(each.claim.instance for each in batch if each is not resident),
            sources=tuple({each.claim.node for each in batch}),
            same_shape=True,
        )
        request = replace(cohort.request, instances=(claim.instance,), move=move)
        held = self.cache.of_instance[claim.instance]
        return Ask(request, resident.shape, claim.instance, self.now, self._rng, held)


def for_rehearsals(policy: Policy) -> Policy:
    return dataclasses.replace(policy.for_a_copy().with_instant_builds(), subset_size=1, shuffle=False)


def _shape_of(cohort: Cohort, policy: Policy) -> tuple[Shape, str]:
    """The shape and the obstacle. A request that has become invalid, as by losing its PCI alias, is an obstacle."""
    try:
        return policy.shape_of(cohort.request), cohort.obstacle
    except InvalidInput as error:
        return parse_shape({VCPU: 1}, {}), error.message


def _by(rank: Vector, decision: Decision) -> Iterator[int]:
    """The best node nearly always fits, so the rest are sorted only if it does not."""
    if len(rows := decision.rows):
        ranks = rank[rows]
        yield rows.item(ranks.argmin())
        for row in rows[np.argsort(ranks, kind="stable")[1:]].tolist():
            if decision.ask.budget.steps <= 0:
                return
            yield row
