"""Passes questions about a Nova's hosts and servers to the scheduler that serves it."""

import time

from msgspec.structs import replace

from roost.common.clients import NovaClient, SchedulerClient
from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.instances import AuditResult, Difference

SETTLE_S = (1.0, 3.0)
"""Nova writes an allocation and its own records at different moments, so a difference must outlast these pauses."""


class NovaQuestions:
    def __init__(self, scheduler: SchedulerClient, quick: NovaClient, slow: NovaClient) -> None:
        """`slow` waits as long as a plan may take."""
        self._scheduler = scheduler
        self.quick, self.slow = quick, slow

    def is_meant(self, context: Context, asked: bool) -> bool:
        """Whether a question is about Nova's hosts: the caller has `asked` for them, or there are no others."""
        return asked or self._scheduler.get_nova_role(context).is_default

    def added_to(self, context: Context, own: AuditResult) -> AuditResult:
        """The audit of Roost's own nodes, with that of Nova's hosts if a Nova is served."""
        if not self._scheduler.get_nova_role(context).serves_nova:
            return own
        try:
            found = self._settled(context)
        except Unavailable as error:
            unreachable = Difference("nova-unreachable", None, None, error.message, "Nova's hosts were not compared")
            found = AuditResult(0, 0, 0, [unreachable])
        counts = own.nodes + found.nodes, own.claims + found.claims, own.instances + found.instances
        return AuditResult(*counts, own.differences + found.differences)

    def _settled(self, context: Context) -> AuditResult:
        found = self.slow.audit_nova(context)
        for pause_s in SETTLE_S:
            if not found.differences:
                break
            time.sleep(pause_s)
            before, found = set(found.differences), self.slow.audit_nova(context)
            found = replace(found, differences=[each for each in found.differences if each in before])
        return found
