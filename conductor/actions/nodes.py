"""Taking instances off a node, fencing it, letting it return, and removing it.

A drain or an evacuation is nothing but the moves that it begins, so running it again takes up whatever is left.
"""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.clients import SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, Conflict
from roost.common.instances import Departure, InstanceState, Operation
from roost.common.names import MEMORY_MB, derive_id
from roost.common.orders import Order
from roost.common.requests import GroupPolicy
from roost.common.resources import Feature
from roost.common.views import ClaimView, NodeDetail, NodeState, NodeView
from roost.conductor.actions.instance_operations import move_state_of, node_obstacle, obstacle
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.drop import drop_order, next_drop, unpark, with_drop
from roost.conductor.workflows.move_request import request_of

SWAP_ATTEMPTS = 5


class Nodes:
    def __init__(
        self, store: InstanceStore, scheduler: SchedulerClient, push: Callable[[Sequence[Instance]], None]
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._push = push

    def drain_node(self, context: Context, node: str, cold: bool = False, dry_run: bool = False) -> list[Departure]:
        """Guests that run move live, where the driver can."""
        found = self._scheduler.get_node(context, node)
        if found.state in (NodeState.DOWN, NodeState.FENCED):
            raise Conflict(f"{found.name} {found.reason}: a node that is off is fenced and evacuated, not drained")
        if not dry_run:
            if found.disabled is None:
                self._scheduler.disable_node(context, found.id, "drained")
            found = self._scheduler.get_node(context, found.id)
        live = not cold and Feature.LIVE_MIGRATE in found.facts.features

        def operation(instance: Instance) -> Operation:
            return Operation.LIVE_MIGRATE if live and instance.power is Power.RUNNING else Operation.MIGRATE

        return self._relocate(context, found, operation, dry_run)

    def fence_node(self, context: Context, node: str) -> NodeView:
        return self._scheduler.fence_node(context, node)

    def evacuate_node(self, context: Context, node: str, dry_run: bool = False) -> list[Departure]:
        found = self._scheduler.get_node(context, node)
        if found.state is not NodeState.FENCED:
            raise Conflict(f"{found.name} is not fenced: make sure that it is off, then run `roost node fence`")
        return self._relocate(context, found, lambda _: Operation.EVACUATE, dry_run)

    def enable_node(self, context: Context, node: str) -> NodeView:
        found = self._scheduler.get_node(context, node)
        owners = self._owners(found.claims) if found.state is NodeState.FENCED else []
        if any(_leaves(instance, [found.id]) for instance in owners):
            raise Conflict(f"{found.name} is being evacuated: enable it when that has ended")
        return self._scheduler.enable_node(context, found.id)

    def remove_node(self, context: Context, node: str, force: bool = False) -> NodeView:
        found = self._scheduler.get_node(context, node)
        claims = {view.claim.id for view in found.claims}
        owners = self._owners(found.claims) if found.state is NodeState.FENCED else []
        staying = [each for each in owners if claims & each.claim_ids - {d.selection.claim for d in each.drops}]
        for instance in staying:
            if instance.state.busy or instance.state is InstanceState.VERIFY:
                raise Conflict(f"cannot remove {found.name} while {instance.name} is in the state {instance.state}")
        if staying and not force:
            names = ", ".join(each.name for each in staying[:5]) + (" and others" if len(staying) > 5 else "")
            raise Conflict(f"{found.name} still has {names}: evacuate or delete them, or force the removal")
        if staying:  # they are given up for good, so first learn whether the ledger would refuse
            self._scheduler.remove_node(context, found.id, dry_run=True)
        self._store_all([(instance, _without_node(instance, found)) for instance in staying])
        return self._scheduler.remove_node(context, found.id)

    def get_drop_orders(self, context: Context, nodes: Sequence[str]) -> list[Order]:
        """Every instance that has work there is stored anew, changed or not.

        So a conductor that has just seen the fence, and gives up a claim because of it, cannot store that too late
        for the drop to be among these.
        """
        owners = [_on_nodes_returning(each, nodes) for each in self._owners(self._scheduler.get_claims(context, nodes))]
        if any(_leaves(new, nodes) and not _undone_by(new, nodes) for _, new in owners):
            raise Busy("instances are being evacuated from the node")
        self._store_all([(old, new) for old, new in owners if old.state.busy or old.drops])
        drops = [(new, drop) for _, new in owners for drop in new.drops if drop.selection.node in nodes]
        return [replace(drop_order(instance, drop), fetched=True) for instance, drop in drops]

    def _owners(self, claims: Sequence[ClaimView]) -> list[Instance]:
        return self._store.get(sorted({view.claim.instance for view in claims}))

    def _store_all(self, swaps: Sequence[tuple[Instance, Instance]]) -> None:
        stored = self._store.swap(swaps)
        self._push(self._store.with_batches([new for _, new in stored if new]))
        if len(stored) < len(swaps):
            raise Busy("the node's instances are changing; try again")

    def _relocate(
        self, context: Context, node: NodeDetail, operation: Callable[[Instance], Operation], dry_run: bool
    ) -> list[Departure]:
        def plan(batch: Sequence[Instance]) -> list[Instance] | list[Departure]:
            return _begin_moves(batch, node, operation, context.request_id or "")

        batches = _batches([each for each in self._owners(node.claims) if _lives_on(each, node)])
        if dry_run:
            return self._try(context, [plan(batch) for batch in batches])
        return [departure for batch in batches for departure in self._store_moves(batch, node, plan)]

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
                return [Departure(each.id, each.name, each.operation, None, None) for each in leaving]
            batch = [each for each in self._store.get([each.id for each in batch]) if _lives_on(each, node)]
        return [_not_moved(each, "it keeps changing") for each in batch]

    def _try(self, context: Context, plans: Sequence[list[Instance] | list[Departure]]) -> list[Departure]:
        departures = [each for plan in plans for each in plan if isinstance(each, Departure)]
        batches = [batch for plan in plans if (batch := [each for each in plan if isinstance(each, Instance)])]
        answers = self._scheduler.try_moves(context, [tuple(map(request_of, batch)) for batch in batches])
        for batch, answer in zip(batches, answers, strict=True):
            for index, each in enumerate(batch):
                if isinstance(answer, str):
                    departures.append(_not_moved(each, answer))
                else:
                    departures.append(Departure(each.id, each.name, each.operation, answer[index].node_name, None))
        return departures


def _lives_on(instance: Instance, node: NodeDetail) -> bool:
    return any(where.node == node.id for where in instance.in_use)


def _batches(instances: Sequence[Instance]) -> list[list[Instance]]:
    """Those that must move as one, largest first, since the small ones find room more easily."""
    batches: dict[str, list[Instance]] = {}
    for each in sorted(instances, key=lambda each: (-each.placing.resources.get(MEMORY_MB, 0), each.name)):
        bound = each.group if each.group and each.group.policy is GroupPolicy.AFFINITY else each
        batches.setdefault(bound.id, []).append(each)
    return list(batches.values())


def _begin_moves(
    batch: Sequence[Instance], node: NodeDetail, operation: Callable[[Instance], Operation], request_id: str
) -> list[Instance] | list[Departure]:
    """Each member with its move begun; or else, if one cannot begin, what becomes of each."""
    obstacles = {each.id: _obstacle(each, node, operation(each), alone=len(batch) == 1) for each in batch}
    if blocked := next((each for each in batch if obstacles[each.id]), None):
        return [
            Departure(each.id, each.name, each.operation, None, None)
            if _leaves(each, [node.id], any_move=True)
            else _not_moved(each, obstacles[each.id] or f"its affinity group moves as one, and {blocked.name} cannot")
            for each in batch
        ]
    batch_id = derive_id("party", request_id, batch[0].id) if len(batch) > 1 else None
    leaving = []
    for each in batch:
        companions = tuple(other.id for other in batch if other is not each)
        move_state = replace(move_state_of(each, node, each.placing), companions=companions)
        leaving.append(replace(move.begin(each, operation(each), move_state, request_id), batch=batch_id))
    return leaving


def _obstacle(instance: Instance, node: NodeDetail, operation: Operation, *, alone: bool) -> str | None:
    if why := obstacle(instance, operation) or node_obstacle(node, operation):
        return why
    if instance.home and instance.home.node != node.id:
        return f"it is in error: {instance.reason}"
    if not alone and (instance.attempt or next_drop(instance)):
        return "a claim that it left behind has yet to be dropped"
    return None


def _not_moved(instance: Instance, reason: str) -> Departure:
    return Departure(instance.id, instance.name, None, None, reason)


def _leaves(instance: Instance, nodes: Collection[str], *, any_move: bool = False) -> bool:
    """Whether it is being evacuated from one of the nodes, or with `any_move`, migrated."""
    kinds = (Operation.EVACUATE, Operation.MIGRATE, Operation.LIVE_MIGRATE) if any_move else (Operation.EVACUATE,)
    moving = instance.state is InstanceState.MOVING and instance.operation in kinds
    return moving and instance.home is not None and instance.home.node in nodes


def _on_nodes_returning(instance: Instance, returning: Collection[str]) -> tuple[Instance, Instance]:
    """An evacuation between two nodes that return together would wait for them, and they for it."""
    target = instance.attempt and instance.attempt.selection
    stuck = target and target.node in returning and _leaves(instance, returning)
    return instance, unpark(move.call_off(instance, "its destination was fenced") if stuck else instance, returning)


def _undone_by(instance: Instance, returning: Collection[str]) -> bool:
    """Whether all that its evacuation waits for is a drop on one of these nodes."""
    waits_for = {drop.selection.node for drop in instance.drops if not drop.parked}
    return instance.attempt is None and bool(waits_for) and waits_for <= set(returning)


def _without_node(instance: Instance, node: NodeDetail) -> Instance:
    """An instance at rest, without its claim on a node that is being removed."""
    kept = next((where for where in instance.in_use if where.node != node.id), None)
    reason = f"its node {node.name} was removed"
    lost = replace(instance, state=InstanceState.ERROR, home=kept, attempt=None, move=None, power=Power.MISSING)
    for where in instance.in_use:
        if where is not kept:
            lost = with_drop(lost, where, parked=True)
    return replace(lost, reason=reason, power_at=(0, 0))
