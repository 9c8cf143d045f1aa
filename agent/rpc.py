"""An agent's RPC methods, as `AgentClient` declares them."""

import logging
import time
from collections.abc import Sequence
from concurrent import futures

from roost.agent.agent import Agent
from roost.agent.background import Background
from roost.agent.claims.tracker import Task
from roost.agent.trash.restoring import DiskRestorer
from roost.common.claims import Claim
from roost.common.context import Context
from roost.common.logs import event
from roost.common.orders import Ack, Order, Outcome, blocked
from roost.common.trash import TrashEntry
from roost.common.views import JournalView

LOG = logging.getLogger(__name__)

ORDER_WAIT_S = 2.0
"""How long a call waits for the driver before it answers that the order is pending."""


class AgentHandlers:
    def __init__(self, agent: Agent, background: Background, restorer: DiskRestorer) -> None:
        self._agent = agent
        self._background = background
        self._restorer = restorer

    def execute_orders(self, context: Context, orders: Sequence[Order]) -> list[Ack]:
        if self._background.is_stopping:
            return [blocked("the agent is stopping")] * len(orders)
        accepted = self._agent.accept(orders)
        results = [self._background.start_task(each) if isinstance(each, Task) else each for each in accepted]
        self._background.cast_soon()
        end = time.monotonic() + ORDER_WAIT_S
        # Tasks end roughly in order, so waiting for the last one first wakes this thread only once.
        return [each if isinstance(each, Ack) else _outcome(each, end) for each in reversed(results)][::-1]

    def get_holdings(self, context: Context, nodes: Sequence[str], instances: Sequence[str]) -> JournalView:
        return self._agent.journal_view(nodes, instances)

    def get_log(self, context: Context, claim: str) -> str:
        return self._agent.guest_log(claim)

    def report_now(self, context: Context) -> None:
        self._background.report_everything()

    def get_trash(self, context: Context, entries: Sequence[str]) -> list[TrashEntry]:
        wanted = set(entries)
        return [entry for entry in self._agent.driver.trash_entries() if not wanted or entry.id in wanted]

    def restore_trash(self, context: Context, entry: str, claim: Claim, serial: int, name: str) -> str | None:
        replaced = self._restorer.restore(self._agent, entry, claim, serial, name)
        fields = {"request": context.request_id, "entry": entry, "instance": claim.instance, "by": context.user_id}
        event(LOG, "restored from the trash", **fields)
        self._background.read_trash_soon()
        return replaced

    def empty_trash(self, context: Context, entries: Sequence[str]) -> None:
        for entry in filter(self._agent.driver.empty_trash, entries):
            event(LOG, "emptied from the trash", request=context.request_id, entry=entry, by=context.user_id)
            self._background.read_trash_soon()


def _outcome(future: futures.Future[Ack], end: float) -> Ack:
    try:
        return future.result(max(0, end - time.monotonic()))
    except (TimeoutError, futures.CancelledError):
        return Ack(Outcome.PENDING)
