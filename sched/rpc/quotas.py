"""Projects' quotas."""

import logging

from roost.common import wire
from roost.common.context import Context
from roost.common.errors import OverQuota
from roost.common.logs import event
from roost.common.requests import Request
from roost.common.sharing.quotas import EVERY_PROJECT, QuotaChange, QuotaView
from roost.sched.claims import quotas
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class QuotaMethods(Methods):
    def get_quotas(self, context: Context) -> list[QuotaView]:
        def collect(cache: Cache) -> list[QuotaView]:
            known = {*cache.quotas, *(project for project, _ in cache.projects.used)}
            return [quotas.quota_view(cache, key) for key in ([context.scope] if context.scope else sorted(known))]

        return self._scheduler.loop.read(context, collect)

    def get_quota(self, context: Context, project: str | None) -> QuotaView:
        key = project if project == EVERY_PROJECT else context.acting_in(project).project
        return self._scheduler.loop.read(context, lambda cache: quotas.quota_view(cache, key))

    def change_quota(self, context: Context, project: str, change: QuotaChange) -> QuotaView:
        def write(cache: Cache) -> QuotaView:
            quotas.change_quota(cache, project, change)
            return quotas.quota_view(cache, project)

        view = self._scheduler.loop.write(context, write)
        event(
            LOG,
            "quota changed",
            request=context.request_id,
            project=project,
            user=context.user_id,
            **wire.plain(change),
        )
        return view

    def check_quota(self, context: Context, request: Request, name: str) -> None:
        """A request that may wait is refused only if no wait could help."""
        amounts = self._scheduler.policy.shape_of(request).totals

        def check(cache: Cache) -> None:
            quotas.check_priority(cache, request)
            try:
                quotas.check_request(cache, request, amounts, request.instances)
            except OverQuota as refusal:
                if not (request.queue and quotas.can_wait_out(refusal)):
                    raise

        with self._scheduler.noting_refusal(context, [request], name=name):
            self._scheduler.loop.read(context, check)
