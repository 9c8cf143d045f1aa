"""Reserving claims, and agents' reports of them."""

import logging
import time

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.logs import event
from roost.common.reports import Grant, Registration, Report, Usage
from roost.common.requests import Ids, Refusal, Request, Selection
from roost.common.resources import Writer
from roost.common.views import ClaimView
from roost.sched.claims import reserve
from roost.sched.decision.ignored_hints import ignored_hints
from roost.sched.fleet import nodes as node_views
from roost.sched.fleet.registration import register_nodes
from roost.sched.ledger.cache import Cache
from roost.sched.loop.scheduler import Scheduler
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class ClaimMethods(Methods):
    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__(scheduler)
        self._remarked: set[str] = set()

    @bus.method
    def select_destinations(self, context: Context, request: Request) -> list[list[Selection]]:
        context.require(Role.MEMBER)
        scheduler, request_id = self._scheduler, context.request_id or ""
        for remark in set(ignored_hints(scheduler.policy, request)) - self._remarked:
            self._remarked.add(remark)
            event(LOG, remark, logging.WARNING, request=request_id, flavor=request.flavor)

        def select(cache: Cache) -> list[list[Selection]]:
            return reserve.select_destinations(cache, scheduler.policy, request, request_id, time.time(), scheduler.rng)

        return scheduler.decide(context, [request], select)

    @bus.method
    def get_refusals(self, context: Context) -> list[Refusal]:
        """This scheduler's last refusals, newest first."""
        context.require(Role.ADMIN)
        return list(self._scheduler.loop.metrics.recent_refusals)[::-1]

    @bus.method
    def find_selections(self, context: Context, claims: Ids) -> dict[str, Selection]:
        context.require(Role.ADMIN)

        def find(cache: Cache) -> dict[str, Selection]:
            held = filter(None, map(cache.claims.get, claims))
            return {h.id: reserve.selection_of(cache, h) for h in held if h.writer is Writer.AGENT}

        return self._scheduler.loop.read(context, find)

    @bus.method
    def get_claims(self, context: Context, nodes: Ids) -> list[ClaimView]:
        context.require(Role.ADMIN)

        def collect(cache: Cache) -> list[ClaimView]:
            hosts = filter(None, map(cache.hosts.by_id.get, nodes))
            return [view for host in hosts for view in node_views.claim_views(host)]

        return self._scheduler.loop.read(context, collect)

    @bus.method
    def register_nodes(self, context: Context, registration: Registration) -> list[Grant]:
        context.require(Role.ADMIN)
        grants = self._scheduler.loop.write(context, lambda cache: register_nodes(cache, registration, time.time()))
        if granted := sum(grant.granted for grant in grants):
            event(LOG, "registered", request=context.request_id, agent=registration.agent, nodes=granted)
        return grants

    @bus.method
    def update_resource_stats(self, context: Context, report: Report) -> None:
        self._scheduler.loop.offer_report(report)

    @bus.method
    def usage_claim(self, context: Context, usages: list[Usage]) -> None:
        self._scheduler.loop.offer_usages(usages)

    @bus.method
    def usage_update(self, context: Context, usages: list[Usage]) -> None:
        self._scheduler.loop.offer_usages(usages)

    @bus.method
    def usage_drop(self, context: Context, usages: list[Usage]) -> None:
        self._scheduler.loop.offer_usages(usages)
