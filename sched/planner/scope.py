"""Which instances a plan may move, and to which nodes."""

from collections.abc import Iterator

import numpy as np

from roost.common.errors import InvalidInput, quoted
from roost.common.views import NodeState
from roost.sched.filters.metadata import rows_in
from roost.sched.fleet.aggregates import find_aggregate
from roost.sched.ledger.hosts import HostState
from roost.sched.planner.rehearsal import Rehearsal, Resident


class Scope:
    def __init__(self, rehearsal: Rehearsal, aggregate: str | None) -> None:
        self.rehearsal = rehearsal
        cache, hosts, in_service = rehearsal.cache, rehearsal.hosts, rehearsal.policy.in_service
        within = rehearsal.policy.candidates(hosts).copy()
        if aggregate:
            within &= np.isin(np.arange(hosts.size), rows_in(hosts, find_aggregate(cache, aggregate)))
            if not within.any():
                raise InvalidInput(f"the aggregate {quoted(aggregate)} has no nodes")
        answering = (NodeState.UP, NodeState.DISABLED)
        found = (h for h in map(hosts.at, within.nonzero()[0]) if in_service.state(h, rehearsal.now)[0] in answering)
        self.nodes = sorted(found, key=lambda host: host.name)
        """The nodes that instances may leave."""
        self.open = within & (in_service.serves_until(hosts) > rehearsal.now)
        """By row, the nodes that instances may move to. Nodes with held room are left out."""
        plan_holds = [hold for hold in cache.plan_holds.values() if hold.until > rehearsal.now]
        self.holders = sorted(hold.id for hold in plan_holds)
        self.open &= ~hosts.mask_of([node for hold in cache.holds.values() for node in hold.nodes])
        self.open &= ~hosts.mask_of([node for hold in plan_holds for node in hold.room.nodes])

    def movable_on(self, host: HostState) -> Iterator[Resident]:
        return (each for each in self.rehearsal.residents_on(host.id) if self._is_movable(each))

    def _is_movable(self, resident: Resident) -> bool:
        """Members of an affinity group that share a node cannot leave it one at a time."""
        group, members = resident.cohort.request.group, self.rehearsal.cache.in_group
        bound = group and resident.affinity_group and not group.domain and len(members.get(group.id, ())) > 1
        return not (resident.obstacle or bound)
