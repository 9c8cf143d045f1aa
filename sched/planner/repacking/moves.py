"""Turns each node's pattern into rehearsed moves, one gaining node after another."""

from collections.abc import Callable

import numpy as np

from roost.sched.ledger.hosts import HostState, Mask
from roost.sched.planner.rehearsal import Resident
from roost.sched.planner.repacking.model import FleetModel
from roost.sched.planner.repacking.patterns import Patterns
from roost.sched.planner.scope import Scope

MAX_DETOURS = 3
"""How many nodes may be cleared for one instance before the search gives up on it."""


class PatternMoves:
    """A node's instances leave only once another needs their room, so no move is made that nothing needs."""

    def __init__(self, scope: Scope, model: FleetModel, chosen: Patterns) -> None:
        self._rehearsal, self._nodes, self._model = scope.rehearsal, scope.nodes, model
        self._chosen = chosen
        self._slots = chosen.taking.copy()
        self._to_clear: Mask = chosen.leaving.sum(axis=1) > 0
        self._last_leaving = np.where(chosen.leaving > 0, np.arange(chosen.leaving.shape[1]), -1).max(
            axis=1, initial=-1
        )
        self._place_of = {host.id: place for place, host in enumerate(scope.nodes)}
        self._rank = np.zeros(scope.rehearsal.hosts.size)
        self._rank[model.rows] = np.arange(len(model.rows))

    def rehearse(self, keep: Callable[[HostState, int], bool]) -> None:
        """`keep` is told each cleared node, and where its moves begin. If it says no, they are taken back."""
        gain, moves = self._chosen.gain, self._chosen.leaving.sum(axis=1)
        gaining = (gain > 0).nonzero()[0]
        for node in gaining[np.argsort(moves[gaining] / gain[gaining], kind="stable")].tolist():
            first, slots, to_clear = len(self._rehearsal.moves), self._slots.copy(), self._to_clear.copy()
            if self._to_clear[node] and not (self._clear(node) and keep(self._nodes[node], first)):
                self._rehearsal.take_back(first)
                self._slots, self._to_clear = slots, to_clear

    def _clear(self, node: int) -> bool:
        self._to_clear[node] = False
        for kind in self._chosen.leaving[node].nonzero()[0][::-1].tolist():
            left = self._chosen.leaving[node, kind]
            # Members of groups come last, since a rule that the model lacks may keep them.
            for resident in sorted(self._model.members[node][kind], key=lambda each: bool(each.claim.group)):
                if left and self._send(resident, kind):
                    left -= 1
            if left:
                return False
        return True

    def _send(self, resident: Resident, kind: int) -> bool:
        waits = self._to_clear & (self._last_leaving < kind)
        if self._to_any(resident, kind, (self._slots[:, kind] > 0) & ~waits):
            return True
        detours = ((self._slots[:, kind] > 0) & waits).nonzero()[0]
        costs = self._chosen.leaving[detours].sum(axis=1) / self._slots[detours, kind]
        for node in detours[np.argsort(costs, kind="stable")[:MAX_DETOURS]].tolist():
            first, slots, to_clear = len(self._rehearsal.moves), self._slots.copy(), self._to_clear.copy()
            if self._clear(node) and self._to_any(resident, kind, np.arange(len(waits)) == node):
                return True
            self._rehearsal.take_back(first)
            self._slots, self._to_clear = slots, to_clear
        return False

    def _to_any(self, resident: Resident, kind: int, nodes: Mask) -> bool:
        among = np.zeros(len(self._rank), np.bool_)
        among[self._model.rows] = nodes
        if not (nodes.any() and (host := self._rehearsal.move(resident, among, self._rank))):
            return False
        self._slots[self._place_of[host.id], kind] -= 1
        return True
