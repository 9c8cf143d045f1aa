"""Makes room for more instances of a shape."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from roost.common.insight import Headroom
from roost.common.planning.problems import RoomToHold, Solution
from roost.common.requests import Request
from roost.sched.budget import Budget
from roost.sched.decision.rank import Decision
from roost.sched.filters.plan_holds import count_matching
from roost.sched.insight.capacity import per_node
from roost.sched.insight.capacity.count import CapacityCount
from roost.sched.insight.explain import trial_ask
from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.planner.rehearsal import Resident
from roost.sched.planner.repacking.choice import choose_patterns
from roost.sched.planner.repacking.gains import Gains
from roost.sched.planner.repacking.model import FleetModel, possible_hosts
from roost.sched.planner.repacking.moves import PatternMoves
from roost.sched.planner.repacking.patterns import count_fitting
from roost.sched.planner.repacking.rounds import plan_in_rounds
from roost.sched.planner.repacking.tightness import Tightness
from roost.sched.planner.scope import Scope

MAX_FAILURES = 200
"""The search that goes node by node ends after this many nodes have gained nothing."""


class RoomPlanner:
    def __init__(self, scope: Scope, wanted: Request, max_moves: int, count: int | None) -> None:
        self._scope, self._rehearsal, self._wanted = scope, scope.rehearsal, wanted
        self._ask = trial_ask(self._rehearsal.policy, wanted, self._rehearsal.now)
        self._count = count or math.inf
        self._new_gains = functools.partial(Gains, self._rehearsal, max_moves, self._fits_on)
        self._possible = possible_hosts(self._decide(scope.open))

    def plan(self) -> Solution:
        first = self._headroom()
        before, missing = first.fits, self._count - first.fits
        can_fit = self._possible.any() and not (first.refusal and first.refusal.never_fits)

        def one_round(gains: Gains) -> None:
            if can_fit and gains.total < missing:
                model = FleetModel(self._scope, self._scope.open, self._decide(self._scope.open))
                chosen = choose_patterns(model, gains.moves_left, missing - gains.total, empties=False)
                PatternMoves(self._scope, model, chosen).rehearse(functools.partial(gains.keep, may_lose=True))
                gains.trim(missing)
                self._node_by_node(gains, missing)

        gains = plan_in_rounds(self._rehearsal, self._new_gains, one_round)
        # Nodes were counted one by one. Together they may take fewer, as when they share a pool.
        gains.trim(min(missing, self._headroom().fits - before))
        if (after := self._headroom().fits) <= before:
            gains.trim(0)
        moves, why = gains.planned("makes room on"), first.refusal.summary if first.refusal else ""
        return Solution([], moves, before, max(before, after), hold=self._hold(), refusal=why)

    def _decide(self, among: Mask) -> Decision:
        rehearsal, ask = self._rehearsal, dataclasses.replace(self._ask, budget=Budget())
        return Decision(rehearsal.hosts, rehearsal.policy, ask, among & rehearsal.policy.candidates(rehearsal.hosts))

    def _headroom(self) -> Headroom:
        count = CapacityCount(self._rehearsal.policy, self._wanted, self._rehearsal.now)
        for _ in count.count(self._rehearsal.cache):
            pass
        return count.result()

    def _fits_on(self, host: HostState) -> int:
        shape = self._ask.shape
        if not self._possible[host.row] or any(host.free(name) < amount for name, amount in self._own_needs(host)):
            return 0
        decision = self._decide(self._rehearsal.only(host.row))
        if not len(decision.rows):
            return 0
        rooms = (np.broadcast_to(rule.room(), decision.hosts.size)[host.row] for rule in decision.rules if rule.room)
        most = min(rooms, default=math.inf)
        if per_node.can_divide(host, shape):
            return int(min(most, per_node.by_division(host, shape, host.pools).total))
        return int(min(most, max(each.total for each in per_node.by_fitting(host, self._ask, most))))

    def _own_needs(self, host: HostState) -> list[tuple[str, int]]:
        """The wanted amounts that no pool can supply."""
        pooled = {name for pool in host.pools for name in pool.inventories}
        return [(name, amount) for name, amount in self._ask.shape.totals.items() if name not in pooled]

    def _node_by_node(self, gains: Gains, missing: float) -> None:
        """The nodes that are nearest to one more first. Each instance goes where it takes none of the wanted room."""
        rehearsal, totals = self._rehearsal, self._ask.shape.totals
        tightness, demand, failures = Tightness(self._scope), np.array(list(totals.values()), np.float64), 0
        free = rehearsal.free(list(totals))
        lacking = np.maximum(0, count_fitting(free, demand)[:, None] + 1 - free / demand).sum(axis=1)
        candidates = [host for host in self._scope.nodes if self._possible[host.row]]
        fitting = np.zeros(len(free))
        for host in candidates:
            fitting[host.row] = self._fits_on(host)
        lacking[fitting < count_fitting(free, demand)] = 0  # it lacks cells or devices, and no amounts

        def send(resident: Resident) -> bool:
            room = rehearsal.free(list(totals)) - [resident.demand.get(name, 0) for name in totals]
            rank = tightness.rank() + (fitting > 0) * len(totals)
            return bool(rehearsal.move(resident, self._scope.open & (count_fitting(room, demand) >= fitting), rank))

        for host in sorted(candidates, key=lambda host: lacking[host.row]):
            if gains.total >= missing or not gains.moves_left or failures >= MAX_FAILURES:
                return
            while gains.total < missing:
                first, leaving = len(rehearsal.moves), self._blocking_residents(host, tightness)
                if not (0 < len(leaving) <= gains.moves_left and all(map(send, leaving)) and gains.keep(host, first)):
                    rehearsal.take_back(first)
                    failures += 1
                    break
                fitting[host.row] = self._fits_on(host)

    def _blocking_residents(self, host: HostState, tightness: Tightness) -> Sequence[Resident]:
        """Few instances without which one more fits, largest first. Each could go somewhere, by amounts."""
        rehearsal, cache, now = self._rehearsal, self._rehearsal.cache, self._fits_on(host)
        among, has_room = self._scope.open & ~rehearsal.only(host.row), dict[object, bool]()
        residents = sorted(self._scope.movable_on(host), key=tightness.size_of)
        for each in residents:
            if each.equivalence_key not in has_room:
                has_room[each.equivalence_key] = tightness.could_take([each], among)

        def helps(leaving: Sequence[Resident]) -> bool:
            with cache.trial():
                for each in leaving:
                    rehearsal.release(each.claim)
                return self._fits_on(host) > now

        leaving = [each for each in residents if has_room[each.equivalence_key]]
        if not helps(leaving):
            return []
        size = len(leaving)
        while size > 1:  # leave out each run that is not needed, and then halve the length of the runs
            start, size = 0, (size + 1) // 2
            while start < len(leaving):
                if helps(fewer := leaving[:start] + leaving[start + size :]):
                    leaving = fewer
                else:
                    start += size
        return leaving[::-1]

    def _hold(self) -> RoomToHold:
        totals, by_id = self._ask.shape.totals, self._rehearsal.hosts.by_id
        freed = (by_id[key] for key in sorted({move.old.node for move in self._rehearsal.moves}))
        fits = {host: count for host in freed if (count := self._fits_on(host))}
        return RoomToHold(totals, {host.id: count + count_matching(host, totals) for host, count in fits.items()})
