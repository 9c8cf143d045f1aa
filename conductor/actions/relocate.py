"""Begins the moves that take every instance off some nodes.

A drain or an evacuation has no state beyond the moves that it begins, so running it again moves whatever is left.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from roost.common.chunks import chunks
from roost.common.claims import ClaimState
from roost.common.context import Context
from roost.common.instances import IMMOVABLE, Departure, InstanceState, Operation
from roost.common.names import MEMORY_MB
from roost.common.requests import GroupPolicy
from roost.common.resources import Writer
from roost.common.views import ClaimView, NodeDetail, NodeState
from roost.conductor.actions.destinations import ChosenDestinations, DestinationChooser
from roost.conductor.state.instance import Instance, next_drop, pool_of
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.obstacles import migration_of, move_state_of, node_obstacle, obstacle

SWAP_ATTEMPTS = 5
RESERVED_AT_ONCE = 25
"""How many batches one call to the scheduler reserves."""

Batch = list[Instance]


class Relocation(NamedTuple):
    nodes: Mapping[str, NodeDetail]
    """By id."""
    evacuate: bool
    cold: bool = False
    only_pooled: bool = False
    """Leave the instances whose disks are on their nodes."""
    only_with_room: bool = False
    """Begin no move for which the plan has no room. Such a move could preempt, and is otherwise refused."""

    def source_of(self, instance: Instance) -> NodeDetail | None:
        return next((self.nodes[where.node] for where in instance.in_use if where.node in self.nodes), None)

    def takes(self, instance: Instance) -> bool:
        is_pooled = instance.home is not None and bool(pool_of(instance.home))
        return self.source_of(instance) is not None and (is_pooled or not self.only_pooled)


class Relocator:
    def __init__(
        self,
        store: InstanceStore,
        destinations: DestinationChooser,
        push: Callable[[Sequence[Instance]], None],
        new_id: Callable[[], str],
    ) -> None:
        self._store = store
        self._destinations = destinations
        self._push = push
        self._new_id = new_id

    def relocate(self, context: Context, asked: Relocation, dry_run: bool) -> list[Departure]:
        owners = owners_of(self._store, [claim for node in asked.nodes.values() for claim in node.claims])
        departures, begun = list[Departure](), list[tuple[Batch, Batch]]()
        for batch in _batches([each for each in owners if asked.takes(each)]):
            leaving, staying = self._begin(context, batch, asked)
            departures += staying
            begun += [(batch, leaving)] if leaving else []
        chosen = self._destinations.choose(context, [leaving for _, leaving in begun], asked.nodes, dry_run=dry_run)
        order = {key: place for place, key in enumerate(chosen.nodes)}
        begun.sort(key=lambda pair: order.get(pair[0][0].id, len(order)))
        to_store = [] if dry_run else [old for old, _ in begun if old[0].id in order or not asked.only_with_room]
        for some in chunks(to_store, RESERVED_AT_ONCE):
            departures += self._start(context, some, asked, chosen)
        departures += [_predicted_departure(each, chosen) for _, leaving in begun[len(to_store) :] for each in leaving]
        by_id = {each.id: each for each in owners}
        return [*departures, *(each for node in asked.nodes.values() for each in _left_behind(node, by_id))]

    def _start(
        self, context: Context, batches: Sequence[Batch], asked: Relocation, chosen: ChosenDestinations
    ) -> list[Departure]:
        """The engine gets the moves only once they are reserved, or it would place them in an order of its own."""
        outcomes = [self._store_moves(context, batch, asked) for batch in batches]
        stored = [leaving for leaving, _ in outcomes if leaving]
        try:
            self._destinations.reserve(context, stored, chosen)
        finally:
            self._push([each for leaving in stored for each in leaving])
        return [each for leaving, staying in outcomes for each in (*map(_leaving, leaving), *staying)]

    def _store_moves(self, context: Context, batch: Batch, asked: Relocation) -> tuple[Batch, list[Departure]]:
        for _ in range(SWAP_ATTEMPTS):
            leaving, staying = self._begin(context, batch, asked)
            if not leaving:
                return [], staying
            if stored := self._store.swap(list(zip(batch, leaving, strict=True)), all_or_none=True):
                return [new for _, new in stored if new], []
            batch = [each for each in self._store.get([each.id for each in batch]) if asked.takes(each)]
        return [], [_not_moved(each, "it keeps changing") for each in batch]

    def _begin(self, context: Context, batch: Batch, asked: Relocation) -> tuple[Batch, list[Departure]]:
        """Begin a move for every member. If any cannot move, begin none and return a `Departure` for each."""
        sources = {each.id: node for each in batch if (node := asked.source_of(each))}
        operations = {
            each.id: Operation.EVACUATE
            if asked.evacuate
            else migration_of(each, sources[each.id].facts, cold=asked.cold)
            for each in batch
        }
        obstacles = {e.id: _obstacle(e, sources[e.id], operations[e.id], alone=len(batch) == 1) for e in batch}
        if blocked := next((each for each in batch if obstacles[each.id]), None):
            return [], [
                _leaving(each)
                if is_leaving(each, asked.nodes, any_move=True)
                else _not_moved(
                    each, obstacles[each.id] or f"its affinity group moves as one, and {blocked.name} cannot"
                )
                for each in batch
            ]
        batch_id, nodes = self._new_id() if len(batch) > 1 else None, sorted({node.id for node in sources.values()})
        leaving = []
        for each in batch:
            state = replace(
                move_state_of(each, sources[each.id].facts, operations[each.id], each.placing),
                companions=tuple(other.id for other in batch if other is not each),
                sources=tuple(nodes) if len(nodes) > 1 else (),
            )
            begun = move.begin(each, operations[each.id], state, context.request_id or "", self._new_id())
            leaving.append(replace(begun, batch=batch_id, actor=context.user_id or ""))
        return leaving, []


def owners_of(store: InstanceStore, claims: Sequence[ClaimView]) -> list[Instance]:
    return store.get(sorted({view.claim.instance for view in claims}))


def _lives_on(instance: Instance, node: NodeDetail) -> bool:
    return any(where.node == node.id for where in instance.in_use)


def _batches(instances: Sequence[Instance]) -> list[Batch]:
    """One batch for each affinity group or other instance. Largest first, since small ones find room more easily."""
    batches: dict[str, Batch] = {}
    for each in sorted(instances, key=lambda each: (-each.placing.resources.get(MEMORY_MB, 0), each.name)):
        bound = each.group if each.group and each.group.policy is GroupPolicy.AFFINITY else each
        batches.setdefault(bound.id, []).append(each)
    return list(batches.values())


def _obstacle(instance: Instance, node: NodeDetail, operation: Operation, *, alone: bool) -> str | None:
    if why := obstacle(instance, operation) or node_obstacle(instance, node, operation):
        return why
    if instance.immovable and operation is not Operation.EVACUATE:
        return f"{IMMOVABLE}; `roost instance migrate` moves it all the same"
    if instance.home and instance.home.node != node.id:
        return f"it is in error: {instance.reason}"
    if not alone and (instance.attempt or instance.following or next_drop(instance)):
        return "a claim that it left behind has yet to be dropped"
    return None


def _left_behind(node: NodeDetail, by_id: Mapping[str, Instance]) -> list[Departure]:
    """The instances that have a claim on the node which no move will take off it.

    A drop that waits for a fenced node is no such claim, and nor is a reservation, which ends by itself.
    """
    left = {}
    for view in node.claims:
        claim, owner = view.claim, by_id.get(view.claim.instance)
        if view.state is ClaimState.RESERVED or (owner and _lives_on(owner, node)):
            continue
        if owner is None:
            whose = (
                "is a Resource View consumer's" if view.writer is Writer.API else "has no instance: see `roost audit`"
            )
            left[claim.instance] = Departure(
                claim.instance, claim.id, None, None, f"the claim {claim.id} {whose}", node=node.name
            )
        elif not owner.knows(claim.id, node.id):
            left[owner.id] = _not_moved(owner, f"it has yet to follow its guest to the claim {claim.id}; try again")
        elif node.state is not NodeState.FENCED:
            left[owner.id] = _not_moved(owner, f"its claim {claim.id} has yet to be dropped")
    return list(left.values())


def _predicted_departure(instance: Instance, chosen: ChosenDestinations) -> Departure:
    if destination := chosen.nodes.get(instance.id):
        return _leaving(instance, destination.name)
    return _not_moved(instance, chosen.reasons.get(instance.id, "it has changed meanwhile"))


def _leaving(instance: Instance, destination: str | None = None) -> Departure:
    rebuilt = instance.operation is Operation.EVACUATE or bool(instance.move and instance.move.recreate)
    fresh = rebuilt and instance.home is not None and not pool_of(instance.home)
    return Departure(instance.id, instance.name, instance.operation, destination, None, fresh, _node_of(instance))


def _not_moved(instance: Instance, reason: str) -> Departure:
    return Departure(instance.id, instance.name, None, None, reason, node=_node_of(instance))


def _node_of(instance: Instance) -> str | None:
    return instance.home.node_name if instance.home else None


def is_leaving(instance: Instance, nodes: Collection[str], *, any_move: bool = False) -> bool:
    """Whether the instance is being evacuated from one of the nodes, or with `any_move`, migrated."""
    kinds = (Operation.EVACUATE, Operation.MIGRATE, Operation.LIVE_MIGRATE) if any_move else (Operation.EVACUATE,)
    moving = instance.state is InstanceState.MOVING and instance.operation in kinds
    if instance.following and not any_move:  # it may need the node's answer, and checks the fence again afterwards
        return False
    return moving and instance.home is not None and instance.home.node in nodes
