"""An agent's RPC methods. Their handlers are in agent/service.py."""

# mypy: disable-error-code="empty-body"

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.clients.base import Client, IdList, rpc_call
from roost.common.context import Context, Role
from roost.common.orders import Ack, Order
from roost.common.views import JournalView

Orders = Annotated[Sequence[Order], Meta(max_length=1000)]


class AgentClient(Client):
    topic = bus.AGENT

    @rpc_call(Role.ADMIN)
    def execute_orders(self, context: Context, orders: Orders) -> list[Ack]:
        """One answer for each order. An order that is still pending must be sent again."""

    @rpc_call(Role.ADMIN)
    def get_holdings(self, context: Context, nodes: IdList, instances: IdList = ()) -> JournalView:
        """The claims in the journal and the guests in the driver, on these nodes; with `instances`, theirs only."""

    @rpc_call(Role.ADMIN)
    def report_now(self, context: Context) -> None:
        """Poll the driver, and send a snapshot of every node. It returns before that is done."""
