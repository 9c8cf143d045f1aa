"""The two slow steps of a recovery. Each is safe to repeat, and says what the case becomes."""

from collections.abc import Callable
from typing import NamedTuple

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, Conflict, NotFound, Unavailable
from roost.common.instances import InstanceState, Operation
from roost.common.planning.recovery import RecoveryState, SilentNode
from roost.common.views import NodeDetail, NodeState
from roost.conductor.actions.relocate import Relocation, Relocator
from roost.conductor.recovery.fence_agents import FenceAgents
from roost.conductor.state.instance import Instance, pool_of
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows.obstacles import driver_obstacle, obstacle

MAX_REASON = 1000


class Verdict(NamedTuple):
    state: RecoveryState
    reason: str = ""


class RecoverySteps:
    def __init__(
        self,
        store: InstanceStore,
        scheduler: SchedulerClient,
        agent: Callable[[str], AgentClient],
        relocator: Relocator,
    ) -> None:
        self._store, self._scheduler, self._agent, self._relocator = store, scheduler, agent, relocator

    def is_worthwhile(self, node: SilentNode, *, local_disks: bool) -> bool:
        """A node that is only cut off still serves its users. So it stays on, unless that keeps something waiting."""
        if not node.claims:
            return False
        found = self._scheduler.get_node(Context(), node.id)

        def gains(each: Instance) -> bool:
            can_leave = not (
                obstacle(each, Operation.EVACUATE) or driver_obstacle(each, found.facts, Operation.EVACUATE)
            )
            return each.state.busy or (can_leave and _is_rebuilt(each, node.id, local_disks))

        return any(map(gains, self._owners(found)))

    def fence(self, context: Context, node: SilentNode, power: FenceAgents, is_allowed: Callable[[], bool]) -> Verdict:
        """The fence names the epoch from before the power went, in case someone has switched the node on since."""
        if self._answers(context, node):
            return Verdict(RecoveryState.HELD, "its agent answers, though it does not report")
        # That call took its whole time-out, in which the node may have come back.
        again = next((each for each in self._scheduler.get_silent_nodes(context).nodes if each.id == node.id), None)
        if not (
            again and again.is_down and (again.epoch, again.disabled) == (node.epoch, node.disabled) and is_allowed()
        ):
            return Verdict(RecoveryState.HELD, "it has changed at the last moment")
        try:
            power.power_off(node.name)
        except Conflict as error:
            return Verdict(RecoveryState.FENCE_FAILED, error.message)
        try:
            self._scheduler.fence_epoch(context, node.id, node.epoch)
        except (Conflict, NotFound) as error:
            return Verdict(RecoveryState.CALLED_OFF, f"it was powered off, and not fenced: {error.message}")
        return Verdict(RecoveryState.EVACUATING)

    def evacuate(self, context: Context, key: str, *, local_disks: bool, is_retry: bool) -> Verdict:
        try:
            node = self._scheduler.get_node(context, key)
        except NotFound:
            return Verdict(RecoveryState.CALLED_OFF, "the node was removed")
        owners = [each for each in self._owners(node) if each.state is not InstanceState.DELETING]
        left = [each for each in owners if _is_rebuilt(each, key, local_disks)]
        # A guest that was on its way here may turn out to have arrived.
        arriving = any(each.move and each.state.busy and key in (w.node for w in each.in_use) for each in owners)
        if not (left or arriving):
            staying = sum(each.home is not None and each.home.node == key for each in owners)
            return Verdict(RecoveryState.DONE, f"it keeps the instances with local disks: {staying}" if staying else "")
        if node.state is not NodeState.FENCED:
            return Verdict(RecoveryState.CALLED_OFF, "the node is no longer fenced")
        asked = Relocation({key: node}, evacuate=True, only_pooled=not local_disks, only_with_room=is_retry)
        departures = {each.instance: each.reason for each in self._relocator.relocate(context, asked, False)}
        stuck = {
            each.name: departures.get(each.id) or (each.failed and each.operation is Operation.EVACUATE and each.reason)
            for each in self._store.filled(left)
            if not each.state.busy
        }
        if not (reasons := [f"{name}: {why}" for name, why in sorted(stuck.items()) if why]):
            return Verdict(RecoveryState.EVACUATING)
        return Verdict(RecoveryState.STRANDED, f"{len(reasons)} cannot leave; {reasons[0]}"[:MAX_REASON])

    def _owners(self, node: NodeDetail) -> list[Instance]:
        """Outlines. The ledger may have lost a claim that an instance still lives in."""
        found = self._store.on_nodes([node.id])
        return found + self._store.outlines(sorted({v.claim.instance for v in node.claims} - {e.id for e in found}))

    def _answers(self, context: Context, node: SilentNode) -> bool:
        try:
            self._agent(node.agent).execute_orders(context, [])
        except Busy:
            raise
        except Unavailable:
            return False
        return True


def _is_rebuilt(instance: Instance, node: str, local_disks: bool) -> bool:
    home = instance.home
    return home is not None and home.node == node and (local_disks or bool(pool_of(home)))
