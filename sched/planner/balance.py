"""Evens out the nodes' load. The fullest node makes the move after which the fuller of the two nodes is least full."""

import heapq
from collections.abc import Mapping

import numpy as np

from roost.common.claims import Power
from roost.common.errors import Conflict
from roost.common.names import MEMORY_MB, PCPU, VCPU
from roost.common.planning.plans import LoadMeasure, PlannedMove, PlanRequest
from roost.common.planning.problems import Solution
from roost.common.resources import cpu_count
from roost.sched.ledger.hosts import HostState, Vector
from roost.sched.planner.rehearsal import Resident
from roost.sched.planner.scope import Scope

CLASSES = (VCPU, PCPU, MEMORY_MB)
METRIC = "cpu.percent"
_LEAST_GAIN = 1e-6


class Balancer:
    """A node's load is the largest share that is used of any of its capacities, in percent."""

    def __init__(self, scope: Scope, asked: PlanRequest, loads: Mapping[str, float] | None) -> None:
        self._scope, self._rehearsal, self._asked = scope, scope.rehearsal, asked
        hosts = self._rehearsal.hosts
        self._nodes = [host for host in scope.nodes if scope.open[host.row]]
        self._busy: dict[str, float] | None = None
        """By instance, its busy CPUs."""
        if asked.by is LoadMeasure.LOAD:
            self._measure(loads)
        else:
            self._capacity = np.stack([hosts.capacity(name) for name in CLASSES], axis=1)
            self._used = np.array(
                [[host.used(name) if host else 0.0 for name in CLASSES] for host in hosts.states], float
            )
        self._open = hosts.mask_of([host.id for host in self._nodes]) & self._capacity.any(axis=1)
        self._percent = 100 / np.where(self._capacity > 0, self._capacity, np.inf)
        self._load: Vector = (self._used * self._percent).max(axis=1)
        self._by_name = np.zeros(hosts.size)
        self._by_name[[host.row for host in self._nodes]] = np.arange(len(self._nodes)) * 1e-12

    def plan(self) -> Solution:
        before, moves, made = self._spread(), list[PlannedMove](), -1
        while made < len(moves) < self._asked.max_moves:
            made = len(moves)
            fullest = [(-self._load[host.row], place) for place, host in enumerate(self._nodes)]
            heapq.heapify(fullest)
            while fullest and len(moves) < self._asked.max_moves:
                place = heapq.heappop(fullest)[1]
                if move := self._relieve(self._nodes[place]):
                    moves.append(move)
                    heapq.heappush(fullest, (-self._load[self._nodes[place].row], place))
        return Solution([], moves, before, self._spread())

    def _spread(self) -> float:
        return round(float(np.ptp(self._load[self._open])), 1) if self._open.any() else 0

    def _measure(self, loads: Mapping[str, float] | None) -> None:
        """A node that instances have joined or left since it was measured is left out."""
        rehearsal, self._busy = self._rehearsal, dict(loads or {})
        self._capacity, self._used = np.zeros((2, rehearsal.hosts.size, 1))
        if loads is None:
            if not (measured := [host for host in self._nodes if host.heartbeat and METRIC in host.heartbeat.metrics]):
                raise Conflict(f"no node reports {METRIC}: add `load` to [agent] resource_plugins on the nodes")
            self._nodes = [host for host in measured if not _has_changed(host)]
        for host in self._nodes:
            cpus = sum(host.provider.inventories[n].total for n in (VCPU, PCPU) if n in host.provider.inventories)
            claims = [record.claim for record in host.claims]
            busy = sum(self._busy.get(claim.instance, 0) for claim in claims)
            if loads is None and host.heartbeat:
                busy = cpus * host.heartbeat.metrics[METRIC] / 100
                sizes = {
                    r.claim.instance: cpu_count(r.claim.resources) for r in host.claims if r.power is not Power.STOPPED
                }
                total = sum(sizes.values()) or 1
                self._busy |= {key: min(size, busy * size / total) for key, size in sizes.items()}
            self._capacity[host.row], self._used[host.row] = cpus, busy

    def _weight(self, resident: Resident) -> tuple[float, ...]:
        if self._busy is None:
            return tuple(resident.claim.resources.get(name, 0) for name in CLASSES)
        return (self._busy.get(resident.claim.instance, 0),)

    def _relieve(self, host: HostState) -> PlannedMove | None:
        row, load = host.row, self._load[host.row]
        if not (rows := (self._open & (self._load < load - self._asked.tolerance - _LEAST_GAIN)).nonzero()[0]).size:
            return None
        kinds = {
            (self._weight(each), each.equivalence_key): each for each in reversed(list(self._scope.movable_on(host)))
        }
        options, used, percent = [], self._used[rows], self._percent[rows]
        for (weight, _), resident in kinds.items():
            left = ((self._used[row] - weight) * self._percent[row]).max()
            there = ((used + weight) * percent).max(axis=1)
            if (peak := max(left, there.min())) < load - _LEAST_GAIN:
                options.append((peak, weight, resident.claim.instance, resident, there))
        for _, weight, _, resident, there in sorted(options, key=lambda option: option[:3]):
            rank = np.full(len(self._load), np.inf)
            rank[rows] = there
            if target := self._rehearsal.move(resident, rank < load - _LEAST_GAIN, rank + self._by_name):
                return self._moved(resident, host, target, weight)
        return None

    def _moved(
        self, resident: Resident, source: HostState, target: HostState, weight: tuple[float, ...]
    ) -> PlannedMove:
        rows, before, move = [source.row, target.row], self._load[source.row], self._rehearsal.moves[-1]
        self._used[rows] += [np.negative(weight), self._weight(resident)]
        self._load[rows] = (self._used[rows] * self._percent[rows]).max(axis=1)
        purpose = f"{source.name} from {before:.0f}% to {self._load[source.row]:.0f}%"
        return self._rehearsal.planned(resident, move.old, move.new, float(before - self._load[rows].max()), purpose)


def _has_changed(host: HostState) -> bool:
    seq = host.heartbeat.seq if host.heartbeat else 0
    return host.id in host.cache.tombstones or any(record.seq > seq for record in host.claims)
