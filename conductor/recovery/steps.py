"""The two slow steps of a recovery. Each is safe to repeat, and says what the case becomes."""

from collections.abc import Callable
from typing import NamedTuple

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Busy, Conflict, NotFound, Unavailable
from roost.common.instances import InstanceState
from roost.common.planning.recovery import RecoveryState, SilentNode
from roost.common.views import NodeState
from roost.conductor.actions.relocate import Relocation, Relocator
from roost.conductor.recovery.fence_agents import FenceAgents
from roost.conductor.state.instance import Instance, pool_of
from roost.conductor.state.store import InstanceStore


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
        claims = self._scheduler.get_claims(Context(), [node.id])
        owners = self._store.outlines(sorted({view.claim.instance for view in claims}))
        return any(each.state.busy or _is_rebuilt(each, node.id, local_disks) for each in owners)

    def fence(self, context: Context, node: SilentNode, power: FenceAgents) -> Verdict:
        """The fence names the epoch from before the power went, in case someone has switched the node on since."""
        if self._answers(context, node):
            return Verdict(RecoveryState.HELD, "its agent answers, though it does not report")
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
        here = [each for each in self._store.on_nodes([key]) if each.state is not InstanceState.DELETING]
        left = [each for each in here if _is_rebuilt(each, key, local_disks)]
        if not left:
            staying = sum(each.home is not None and each.home.node == key for each in here)
            return Verdict(RecoveryState.DONE, f"{staying} with local disks stay on it" if staying else "")
        if node.state is not NodeState.FENCED:
            return Verdict(RecoveryState.CALLED_OFF, "the node is no longer fenced")
        asked = Relocation({key: node}, evacuate=True, only_pooled=not local_disks, only_with_room=is_retry)
        wanted = {each.id for each in left}
        departures = [each for each in self._relocator.relocate(context, asked, False) if each.instance in wanted]
        if not departures or any(each.operation for each in departures) or any(each.state.busy for each in left):
            return Verdict(RecoveryState.EVACUATING)
        return Verdict(
            RecoveryState.STRANDED, f"{len(left)} cannot leave; {departures[0].name}: {departures[0].reason}"
        )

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
