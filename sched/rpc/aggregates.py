"""Aggregates and their members."""

import logging
import time
from collections.abc import Callable, Sequence

from roost.common.aggregates import AggregateChange, AggregateView, NewAggregate
from roost.common.context import Context
from roost.common.logs import event
from roost.sched.fleet import aggregates as ledger
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.records import Aggregate
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class AggregateMethods(Methods):
    def get_aggregates(self, context: Context, marker: str, limit: int) -> list[AggregateView]:

        def page(cache: Cache) -> list[AggregateView]:
            return [self._view(cache, each) for each in ledger.page_of_aggregates(cache, marker, limit)]

        return self._scheduler.loop.read(context, page)

    def get_aggregate(self, context: Context, aggregate: str) -> AggregateView:
        return self._scheduler.loop.read(
            context, lambda cache: self._view(cache, ledger.find_aggregate(cache, aggregate))
        )

    def create_aggregate(self, context: Context, aggregate: NewAggregate) -> AggregateView:
        def create(cache: Cache) -> Aggregate:
            return ledger.create_aggregate(cache, aggregate, context.request_id or "")

        return self._write(context, "created an aggregate", create)

    def change_aggregate(self, context: Context, aggregate: str, change: AggregateChange) -> AggregateView:
        def update(cache: Cache) -> Aggregate:
            return ledger.change_aggregate(cache, self._scheduler.policy, aggregate, change)

        return self._write(context, "changed an aggregate", update, keys=",".join(change.metadata))

    def add_to_aggregate(self, context: Context, aggregate: str, members: Sequence[str]) -> AggregateView:
        def add(cache: Cache) -> Aggregate:
            return ledger.add_members(cache, self._scheduler.policy, aggregate, members, time.time())

        return self._write(context, "added to an aggregate", add, members=",".join(members))

    def remove_from_aggregate(self, context: Context, aggregate: str, members: Sequence[str]) -> AggregateView:
        def remove(cache: Cache) -> Aggregate:
            return ledger.remove_members(cache, self._scheduler.policy, aggregate, members, time.time())

        return self._write(context, "removed from an aggregate", remove, members=",".join(members))

    def delete_aggregate(self, context: Context, aggregate: str) -> None:
        self._scheduler.loop.write(context, lambda cache: ledger.delete_aggregate(cache, aggregate))
        event(LOG, "deleted an aggregate", request=context.request_id, aggregate=aggregate, by=context.user_id)

    def _view(self, cache: Cache, aggregate: Aggregate) -> AggregateView:
        return ledger.aggregate_view(cache, self._scheduler.policy, aggregate)

    def _write(self, context: Context, what: str, work: Callable[[Cache], Aggregate], **fields: str) -> AggregateView:
        view = self._scheduler.loop.write(context, lambda cache: self._view(cache, work(cache)))
        event(
            LOG,
            what,
            logging.INFO,
            request=context.request_id,
            aggregate=view.name,
            zone=view.zone,
            by=context.user_id,
            **fields,
        )
        return view
