"""Begins the moves that take every instance off a node.

A drain or an evacuation has no state beyond the moves that it begins, so running it again moves whatever is left.
"""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from roost.common.claims import ClaimState
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.instances import Departure, InstanceState, Operation
from roost.common.names import MEMORY_MB
from roost.common.requests import GroupPolicy
from roost.common.resources import Writer
from roost.common.views import ClaimView, NodeDetail, NodeState
from roost.conductor.actions.instance_operations import move_state_of, node_obstacle, obstacle
from roost.conductor.state.instance import Instance, next_drop, pool_of
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.move_request import request_of

SWAP_ATTEMPTS = 5


class Relocator:
    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        push: Callable[[Sequence[Instance]], None],
        new_id: Callable[[], str],
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._push = push
        self._new_id = new_id

    def relocate(
        self, context: Context, node: NodeDetail, operation: Callable[[Instance], Operation], dry_run: bool
    ) -> list[Departure]:
        def plan(batch: Sequence[Instance]) -> list[Instance] | list[Departure]:
            return _begin_moves(context, batch, node, operation, self._new_id)

        owners = owners_of(self._store, node.claims)
        batches = _batches([each for each in owners if _lives_on(each, node)])
        if dry_run:
            departures = self._dry_run(context, [plan(batch) for batch in batches])
        else:
            departures = [departure for batch in batches for departure in self._store_moves(batch, node, plan)]
        return [*departures, *_left_behind(node, owners)]

    def _store_moves(
        self,
        batch: list[Instance],
        node: NodeDetail,
        plan: Callable[[Sequence[Instance]], list[Instance] | list[Departure]],
    ) -> list[Departure]:
        for _ in range(SWAP_ATTEMPTS):
            planned = plan(batch)
            if not (leaving := [each for each in planned if isinstance(each, Instance)]):
                return [each for each in planned if isinstance(each, Departure)]
            if stored := self._store.swap(list(zip(batch, leaving, strict=True)), all_or_none=True):
                self._push([new for _, new in stored if new])
                return [_leaving(each) for each in leaving]
            batch = [each for each in self._store.get([each.id for each in batch]) if _lives_on(each, node)]
        return [_not_moved(each, "it keeps changing") for each in batch]

    def _dry_run(self, context: Context, plans: Sequence[list[Instance] | list[Departure]]) -> list[Departure]:
        departures = [each for plan in plans for each in plan if isinstance(each, Departure)]
        batches = [batch for plan in plans if (batch := [each for each in plan if isinstance(each, Instance)])]
        answers = self._scheduler.try_moves(context, [tuple(map(request_of, batch)) for batch in batches])
        for batch, answer in zip(batches, answers, strict=True):
            for index, each in enumerate(batch):
                if isinstance(answer, str):
                    departures.append(_not_moved(each, answer))
                else:
                    departures.append(_leaving(each, answer[index].node_name))
        return departures


def owners_of(store: InstanceStore, claims: Sequence[ClaimView]) -> list[Instance]:
    return store.get(sorted({view.claim.instance for view in claims}))


def _lives_on(instance: Instance, node: NodeDetail) -> bool:
    return any(where.node == node.id for where in instance.in_use)


def _batches(instances: Sequence[Instance]) -> list[list[Instance]]:
    """One batch for each affinity group or other instance. Largest first, since small ones find room more easily."""
    batches: dict[str, list[Instance]] = {}
    for each in sorted(instances, key=lambda each: (-each.placing.resources.get(MEMORY_MB, 0), each.name)):
        bound = each.group if each.group and each.group.policy is GroupPolicy.AFFINITY else each
        batches.setdefault(bound.id, []).append(each)
    return list(batches.values())


def _begin_moves(
    context: Context,
    batch: Sequence[Instance],
    node: NodeDetail,
    operation: Callable[[Instance], Operation],
    new_id: Callable[[], str],
) -> list[Instance] | list[Departure]:
    """Begin a move for every member of the batch. If any cannot move, begin none and return a `Departure` for each."""
    obstacles = {each.id: _obstacle(each, node, operation(each), alone=len(batch) == 1) for each in batch}
    if blocked := next((each for each in batch if obstacles[each.id]), None):
        return [
            _leaving(each)
            if is_leaving(each, [node.id], any_move=True)
            else _not_moved(each, obstacles[each.id] or f"its affinity group moves as one, and {blocked.name} cannot")
            for each in batch
        ]
    batch_id = new_id() if len(batch) > 1 else None
    leaving = []
    for each in batch:
        companions = tuple(other.id for other in batch if other is not each)
        move_state = replace(move_state_of(each, node, operation(each), each.placing), companions=companions)
        begun = move.begin(each, operation(each), move_state, context.request_id or "", new_id())
        leaving.append(replace(begun, batch=batch_id, actor=context.user_id or ""))
    return leaving


def _obstacle(instance: Instance, node: NodeDetail, operation: Operation, *, alone: bool) -> str | None:
    if why := obstacle(instance, operation) or node_obstacle(instance, node, operation):
        return why
    if instance.home and instance.home.node != node.id:
        return f"it is in error: {instance.reason}"
    if not alone and (instance.attempt or instance.following or next_drop(instance)):
        return "a claim that it left behind has yet to be dropped"
    return None


def _left_behind(node: NodeDetail, owners: Sequence[Instance]) -> list[Departure]:
    """The instances that have a claim on the node which no move will take off it.

    A drop that waits for a fenced node is no such claim, and nor is a reservation, which ends by itself.
    """
    by_id, left = {each.id: each for each in owners}, {}
    for view in node.claims:
        claim, owner = view.claim, by_id.get(view.claim.instance)
        if view.state is ClaimState.RESERVED or (owner and _lives_on(owner, node)):
            continue
        if owner is None:
            whose = (
                "is a Resource View consumer's" if view.writer is Writer.API else "has no instance: see `roost audit`"
            )
            left[claim.instance] = Departure(claim.instance, claim.id, None, None, f"the claim {claim.id} {whose}")
        elif not owner.knows(claim.id, node.id):
            left[owner.id] = _not_moved(owner, f"it has yet to follow its guest to the claim {claim.id}; try again")
        elif node.state is not NodeState.FENCED:
            left[owner.id] = _not_moved(owner, f"its claim {claim.id} has yet to be dropped")
    return list(left.values())


def _leaving(instance: Instance, destination: str | None = None) -> Departure:
    rebuilt = instance.operation is Operation.EVACUATE or bool(instance.move and instance.move.recreate)
    fresh = rebuilt and instance.home is not None and not pool_of(instance.home)
    return Departure(instance.id, instance.name, instance.operation, destination, None, fresh)


def _not_moved(instance: Instance, reason: str) -> Departure:
    return Departure(instance.id, instance.name, None, None, reason)


def is_leaving(instance: Instance, nodes: Collection[str], *, any_move: bool = False) -> bool:
    """Whether the instance is being evacuated from one of the nodes, or with `any_move`, migrated."""
    kinds = (Operation.EVACUATE, Operation.MIGRATE, Operation.LIVE_MIGRATE) if any_move else (Operation.EVACUATE,)
    moving = instance.state is InstanceState.MOVING and instance.operation in kinds
    if instance.following and not any_move:  # it may need the node's answer, and checks the fence again afterwards
        return False
    return moving and instance.home is not None and instance.home.node in nodes
