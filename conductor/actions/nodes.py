"""Draining, fencing, evacuating, enabling and removing nodes, and a fenced node's return."""

from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from roost.common.claims import Power
from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Busy, Conflict, InvalidInput, Unavailable, quoted
from roost.common.instances import Departure, FencingCost, InstanceState
from roost.common.names import random_id
from roost.common.orders import Order
from roost.common.planning.plans import NodeChoice
from roost.common.views import NodeDetail, NodeState, NodeView
from roost.conductor.actions.destinations import DestinationChooser
from roost.conductor.actions.many_agents import SILENT
from roost.conductor.actions.relocate import Relocation, Relocator, is_leaving, owners_of
from roost.conductor.state.instance import DropCause, Instance, Phase, next_drop, pool_of
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows import move
from roost.conductor.workflows.drop import orders_on_return, unpark, with_drop


class Nodes:
    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        planner: SchedulerClient,
        agent: Callable[[str], AgentClient],
        push: Callable[[Sequence[Instance]], None],
        new_id: Callable[[], str] = random_id,
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._agent = agent
        self._push = push
        self.relocator = Relocator(store, DestinationChooser(scheduler, planner), push, new_id)

    def drain_node(self, context: Context, node: str, cold: bool = False, dry_run: bool = False) -> list[Departure]:
        return self.drain_nodes(context, NodeChoice((node,)), cold, dry_run)

    def drain_nodes(
        self, context: Context, nodes: NodeChoice, cold: bool = False, dry_run: bool = False
    ) -> list[Departure]:
        """Of an aggregate's nodes, those that are off are disabled too, and their instances reported."""
        found = self._chosen(context, nodes)
        for each in found.values() if nodes.nodes else ():
            if each.state in SILENT:
                raise Conflict(f"{each.name} {each.reason}: a node that is off is fenced and evacuated, not drained")
        if not dry_run:
            for each in found.values():
                if each.disabled is None:
                    self._scheduler.disable_node(context, each.id, "drained")
            found = {key: self._scheduler.get_node(context, key) for key in found}
        return self.relocator.relocate(context, Relocation(found, evacuate=False, cold=cold), dry_run)

    def get_fencing_cost(self, context: Context, node: str) -> FencingCost:
        found = self._scheduler.get_node(context, node)
        homes = [(each.name, each.home) for each in self._store.on_nodes([found.id]) if each.home]
        here = sorted((name, pool_of(home)) for name, home in homes if home.node == found.id)
        local = [name for name, pool in here if not pool]
        fenced = found.state is NodeState.FENCED
        answers = not fenced and self._answers(context, found)
        return FencingCost(found.name, fenced, answers, [name for name, _ in here], local)

    def fence_node(self, context: Context, node: str) -> NodeView:
        return self._scheduler.fence_node(context, node)

    def evacuate_node(self, context: Context, node: str, dry_run: bool = False) -> list[Departure]:
        return self.evacuate_nodes(context, NodeChoice((node,)), dry_run)

    def evacuate_nodes(self, context: Context, nodes: NodeChoice, dry_run: bool = False) -> list[Departure]:
        found = self._chosen(context, nodes)
        for each in found.values():
            if each.state is not NodeState.FENCED:
                raise Conflict(f"{each.name} is not fenced: make sure that it is off, then run `roost node fence`")
        return self.relocator.relocate(context, Relocation(found, evacuate=True), dry_run)

    def enable_node(self, context: Context, node: str) -> NodeView:
        found = self._scheduler.get_node(context, node)
        owners = owners_of(self._store, found.claims) if found.state is NodeState.FENCED else []
        if any(is_leaving(instance, [found.id]) for instance in owners):
            raise Conflict(f"{found.name} is being evacuated: enable it when that has ended")
        return self._scheduler.enable_node(context, found.id)

    def remove_node(self, context: Context, node: str, force: bool = False) -> NodeView:
        found = self._scheduler.get_node(context, node)
        claims = {view.claim.id for view in found.claims}
        owners = owners_of(self._store, found.claims) if found.state is NodeState.FENCED else []
        staying = [each for each in owners if claims & each.claim_ids - {d.selection.claim for d in each.drops}]
        staying = [each for each in staying if each.home or not each.in_line]  # it would only have collected that claim
        # After a restore, an instance may have yet to learn that its claim is gone. No report would tell it any more.
        residents = (each for each in self._store.on_nodes([found.id]) if each.power is not Power.MISSING)
        staying += self._store.get([each.id for each in residents if not claims & {w.claim for w in each.in_use}])
        for instance in staying:
            if instance.state.busy or instance.state is InstanceState.VERIFY:
                raise Conflict(f"cannot remove {found.name} while {instance.name} is in the state {instance.state}")
        if staying and not force:
            names = ", ".join(each.name for each in staying[:5]) + (" and others" if len(staying) > 5 else "")
            raise Conflict(f"{found.name} still has {names}: evacuate or delete them, or force the removal")
        if staying:  # losing the instances is irreversible, so first check that the removal would succeed
            self._scheduler.remove_node(context, found.id, dry_run=True)
        self._store_all([(each, replace(_without_node(each, found), actor=context.user_id or "")) for each in staying])
        return self._scheduler.remove_node(context, found.id)

    def get_drop_orders(self, context: Context, nodes: Sequence[str]) -> list[Order]:
        """Return the drop orders for fenced nodes whose agent is back.

        Every instance with unfinished work on those nodes is rewritten, changed or not, to raise its version. Another
        conductor that has just seen the fence then loses its compare-and-swap, so it cannot abandon a claim too late
        for the drop to be in this list.
        """
        claims = self._scheduler.get_claims(context, nodes)
        owners = [_on_nodes_returning(each, nodes) for each in owners_of(self._store, claims)]
        if any(is_leaving(new, nodes) and new.move and new.move.phase is not Phase.FINISH for _, new in owners):
            self._store_all([(old, new) for old, new in owners if old.attempt != new.attempt])
            raise Busy("instances are being evacuated from the node")
        ordered = [(old, *orders_on_return(new, nodes)) for old, new in owners]
        self._store_all([(old, new) for old, new, _ in ordered if old.state.busy or old.drops])
        return [order for _, _, orders in ordered for order in orders]

    def _chosen(self, context: Context, choice: NodeChoice) -> dict[str, NodeDetail]:
        choice.check()
        names = self._scheduler.get_aggregate(context, choice.aggregate).nodes if choice.aggregate else choice.nodes
        if not names:
            raise InvalidInput(f"the aggregate {quoted(choice.aggregate)} has no nodes")
        return {node.id: node for node in (self._scheduler.get_node(context, name) for name in names)}

    def _answers(self, context: Context, node: NodeView) -> bool:
        """A node that is down is not asked, because its agent would most likely keep the operator waiting."""
        if node.state is NodeState.DOWN or not node.agent:
            return False
        try:
            self._agent(node.agent).get_holdings(replace(context, role=Role.ADMIN), [])
        except Unavailable:
            return False
        return True

    def _store_all(self, swaps: Sequence[tuple[Instance, Instance]]) -> None:
        stored = self._store.swap(swaps)
        self._push(self._store.with_batches([new for _, new in stored if new]))
        if len(stored) < len(swaps):
            raise Busy("the node's instances are changing; try again")


def _on_nodes_returning(instance: Instance, returning: Collection[str]) -> tuple[Instance, Instance]:
    """Unpark drops on returning nodes, and cancel the evacuations that could wait for ever.

    Two nodes that return together could otherwise each wait for an evacuation that needs the other.
    """
    new, target = instance, instance.attempt and instance.attempt.selection
    if target and target.node in returning and instance.home and is_leaving(instance, [instance.home.node]):
        new = move.cancel(instance, "its destination was fenced")
    new = unpark(new, returning)
    if is_leaving(new, returning) and new.move and new.move.phase is Phase.SELECT and next_drop(new) and not new.batch:
        new = move.cancel_unreserved(new, "its node has come back")
    return instance, new


def _without_node(instance: Instance, node: NodeDetail) -> Instance:
    """Put an idle instance in ERROR, and park the drop of its claim on a node that is being removed."""
    kept = next((where for where in instance.in_use if where.node != node.id), None)
    reason = f"its node {node.name} was removed"
    lost = replace(instance, state=InstanceState.ERROR, home=kept, attempt=None, move=None, power=Power.MISSING)
    for where in instance.in_use:
        if where is not kept:
            lost = with_drop(lost, where, DropCause.ABANDONED, parked=True)
    lost = replace(lost, reason=reason, failed=True, power_at=(0, 0), following=None)
    return lost.with_survey() if instance.drops else lost  # an older copy elsewhere is now the only one
