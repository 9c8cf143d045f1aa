"""Finds in the ledger's changes what could let a waiting request start, or could change the room held for one."""

from collections.abc import Iterable

import numpy as np

from roost.common.claims import Claim
from roost.sched.ledger.cache import Change
from roost.sched.ledger.records import (
    Aggregate,
    ClaimRecord,
    Eviction,
    Heartbeat,
    Hold,
    Node,
    PlanHold,
    Provider,
    Quota,
    WaitingRequest,
)
from roost.sched.queue.placer import Moment


class Openings:
    def __init__(self, moment: Moment, changes: Iterable[Change]) -> None:
        self._moment = moment
        self._cache = moment.cache
        self.nodes: set[str] = set()
        """Those that have gained room, or have come into service."""
        self.new_claims: list[Claim] = []
        self.gone_claims: list[Claim] = []
        self.everything = False
        """The fleet's description or a quota has changed."""
        self.more_to_hold = False
        """Some node may be held that could not be before."""
        self.arrivals = False
        """A request has joined the queue, or has come back to it."""
        self.departures = False
        """One has left it, or a victim has gone."""
        for _, key, old, new in changes:
            match old or new:
                case ClaimRecord():
                    self._claim_changed(old, new)
                case Hold(nodes=nodes) if old:
                    self.nodes.update(nodes)
                    self.everything |= isinstance(old, Hold) and bool(old.pools) and new is None
                case PlanHold(room=room) if old:
                    self.nodes.update(room.nodes)
                case Node() if _serves_otherwise(old, new):
                    self._came_into_service(key)
                case Heartbeat() if self._was_silent(key, old, new):
                    self._came_into_service(key)
                case Provider(root=root, is_pool=False) if root in self._cache.nodes:
                    self._came_into_service(root)
                case Provider() | Aggregate() | Quota():
                    self.everything = True
                case WaitingRequest() if isinstance(new, WaitingRequest) and not (new.ready or new.preempting):
                    self.arrivals = True
                case WaitingRequest(ready=False) | Eviction():
                    self.departures = True

    @property
    def is_empty(self) -> bool:
        """New claims alone let nothing start."""
        return not (self.nodes or self.everything or self.arrivals or self.departures)

    def _claim_changed(self, old: object, new: object) -> None:
        if isinstance(new, ClaimRecord) and old is None:
            self.new_claims.append(new.claim)
        elif isinstance(old, ClaimRecord) and (not isinstance(new, ClaimRecord) or new.claim != old.claim):
            self._freed(old.claim)
        elif isinstance(old, ClaimRecord) and any(each.counts_builds for each in self._moment.policy.filters):
            self.nodes.add(old.claim.node)

    def _freed(self, claim: Claim) -> None:
        """A claim's place in a group or a pool may be what a request waits for on another node."""
        cache, line = self._cache, self._cache.line
        self.nodes.add(claim.node)
        self.gone_claims.append(claim)
        for key in claim.allocations.keys() & cache.pools.keys():
            kept = [hold.pools[key] for hold in cache.holds.values() if key in hold.pools]
            for name, amount in claim.allocations[key].items():
                if name in line.amounts:
                    before = cache.free(cache.pools[key], name) - amount - sum(each.get(name, 0) for each in kept)
                    line.untried |= line.in_line & (line.amounts[name] * line.count > max(before, 0))
        if claim.group:
            places = np.array([line.place_of[key] for key in line.in_group.get(claim.group, ())], np.intp)
            line.untried[places] = True

    def _came_into_service(self, node: str) -> None:
        self.nodes.add(node)
        self.more_to_hold = True

    def _was_silent(self, key: str, old: object, new: object) -> bool:
        if not isinstance(new, Heartbeat) or key not in self._cache.nodes:
            return False
        allowed_s = self._moment.policy.in_service.allowed_silence_s(self._cache.nodes[key])
        return not isinstance(old, Heartbeat) or old.heard_at + allowed_s <= self._moment.now


def _serves_otherwise(old: object, new: object) -> bool:
    if not (isinstance(old, Node) and isinstance(new, Node)):
        return True
    return (old.disabled, old.fenced, old.facts, old.agent) != (new.disabled, new.fenced, new.facts, new.agent)
