"""Fetches a guest's log from its agent. The conductor stores it only when the instance ends."""

from collections.abc import Callable

from msgspec.structs import replace

from roost.common.clients import AgentClient, SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import Conflict, RoostError, quoted
from roost.common.instances import ENDED
from roost.conductor.actions.instances import Instances
from roost.conductor.actions.many_agents import SILENT


class GuestLogs:
    def __init__(self, instances: Instances, scheduler: SchedulerClient, agent: Callable[[str], AgentClient]) -> None:
        self._instances = instances
        self._scheduler = scheduler
        self._agent = agent

    def get_instance_log(self, context: Context, instance: str) -> str:
        found, admin = self._instances.find(context, instance), replace(context, role=Role.ADMIN)
        refusal = f"cannot get the log of {quoted(found.name)}"
        if found.home is None and (found.log or found.state in ENDED):
            return found.log
        if found.home is None:
            raise Conflict(f"{refusal}: it has no guest, and is in the state {found.state}")
        node = self._scheduler.get_node(admin, found.home.node)
        if node.state in SILENT:
            raise Conflict(f"{refusal}: {node.name} {node.reason}")
        try:
            return self._agent(node.agent).get_log(admin, found.home.claim)
        except RoostError as error:
            raise type(error)(f"{refusal} from {node.name}: {error.message}") from None
