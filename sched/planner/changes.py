"""What a plan's moves do to the use of each node."""

from collections import Counter
from collections.abc import Sequence

from roost.common.planning.plans import NodeChange, PlannedMove
from roost.sched.fleet.nodes import provider_view
from roost.sched.planner.scope import Scope


class StartingPoint:
    """Make it before planning, which changes the rehearsal's cache."""

    def __init__(self, scope: Scope) -> None:
        self._cache = cache = scope.rehearsal.cache
        self._hosts = {host.id: (host.zone, provider_view(cache, host.provider, host.tree)) for host in scope.nodes}
        self._claims = {each.claim.instance: each.claim for host in scope.nodes for each in scope.movable_on(host)}

    def changes_by(self, moves: Sequence[PlannedMove]) -> list[NodeChange]:
        touched = {key for move in moves for key in (move.source_id, move.destination_id)}
        after = {key: Counter(self._hosts[key][1].used) for key in touched}
        for move in moves:
            claim = self._claims[move.instance_id]
            for provider, amounts in claim.allocations.items():
                if self._cache.providers[provider].root == claim.node:
                    after[move.source_id].subtract(amounts)
                    after[move.destination_id].update(amounts)
        nodes = sorted((self._hosts[key] for key in touched), key=lambda each: each[1].name)
        return [
            NodeChange(node.name, zone, node.capacity, node.used, {k: after[node.id][k] for k in node.capacity})
            for zone, node in nodes
        ]
