"""A scheduler's answers for the Nova that it serves, under nova.conf's filters. None of them changes anything."""

# mypy: disable-error-code="empty-body"

from roost.common import bus
from roost.common.clients.base import PAGE, Client, IdList, Limit, rpc_call
from roost.common.context import Context, Role
from roost.common.insight import TOP, Forecast, Headroom, Top
from roost.common.instances import AuditResult, ProjectPlacing
from roost.common.nova import NovaFlavorView, NovaServerView
from roost.common.planning.plans import Loss, LossReport, PlanRequest, PlanView
from roost.common.wire import Name, Text, Uuid


class NovaClient(Client):
    """Flavors, groups and projects are Nova's."""

    topic = bus.SCHEDULER

    @rpc_call(Role.READER)
    def explain_for_nova(
        self, context: Context, placing: ProjectPlacing, node: Name | None = None, top: Top = TOP
    ) -> Forecast:
        """Where one more server would go, or why it would be refused. Only admins see the names of hosts."""

    @rpc_call(Role.READER)
    def explain_nova_server(
        self, context: Context, server: Uuid, flavor: Name | None = None, node: Name | None = None, top: Top = TOP
    ) -> Forecast:
        """The same for a server's stored request: a boot if it has no host, else a move, or a resize to `flavor`."""

    @rpc_call(Role.AUDITOR)
    def count_for_nova(self, context: Context, placing: ProjectPlacing) -> Headroom:
        """How many more servers of a shape fit."""

    @rpc_call(Role.AUDITOR)
    def plan_loss_for_nova(self, context: Context, loss: Loss) -> LossReport:
        """Which servers could not be evacuated if some hosts were lost."""

    @rpc_call(Role.AUDITOR)
    def plan_for_nova(self, context: Context, plan: Uuid, request: PlanRequest) -> PlanView:
        """Moves of servers, each with its commands. `plan` is the id to give it."""

    @rpc_call(Role.AUDITOR)
    def audit_nova(self, context: Context) -> AuditResult:
        """Compare the allocations with Nova's servers and migrations, once."""

    @rpc_call(Role.AUDITOR)
    def get_nova_servers(
        self, context: Context, marker: Text = "", limit: Limit = PAGE, deleted: bool = False
    ) -> list[NovaServerView]:
        """A page of servers, in order of id. `deleted` adds those that Nova has deleted and not yet archived."""

    @rpc_call(Role.AUDITOR)
    def get_nova_server_names(self, context: Context, servers: IdList) -> dict[str, str]:
        """By id. An id that is no server's is left out."""

    @rpc_call(Role.AUDITOR)
    def get_nova_flavors(self, context: Context) -> list[NovaFlavorView]:
        """Nova's flavors, in order of name."""
