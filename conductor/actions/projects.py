"""What the conductor knows of projects: their usage, their quotas, and their places in the queue."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from roost.common.clients import SchedulerClient
from roost.common.context import Context, Role
from roost.common.errors import InvalidInput, Unavailable
from roost.common.instances import InstanceState
from roost.common.sharing.queue import HoldView, QueueEntry, QueueNews, QueuePlace
from roost.common.sharing.quotas import EVERY_PROJECT, ProjectUsage
from roost.conductor.state.instance import Instance
from roost.conductor.state.store import InstanceStore
from roost.conductor.workflows.attempts import request_for


class Projects:
    """`news` returns the latest `QueueNews` from a scheduler, or None while none answers."""

    def __init__(self, store: InstanceStore, scheduler: SchedulerClient, news: Callable[[], QueueNews | None]) -> None:
        self._store = store
        self._scheduler = scheduler
        self._news = news

    def get_usage(
        self, context: Context, project: str | None = None, since: float = 0, until: float | None = None
    ) -> list[ProjectUsage]:
        if until is not None and until < since:
            raise InvalidInput("the period ends before it begins")
        return self._store.usage(context.scope_within(project), since, math.inf if until is None else until)

    def check_quota(self, context: Context, batch: Sequence[Instance]) -> None:
        """Refuse a build before it is stored, so that it leaves no instance in error. The ledger has the last word."""
        first, news = batch[0], self._news()
        if (
            news is None
            or {first.project, EVERY_PROJECT}.isdisjoint(news.with_quota)
            or self._store.outlines([first.id])
        ):
            return
        request = request_for(first.placing, first.group, first.project, first.user, first.id)
        with contextlib.suppress(Unavailable):
            self._scheduler.check_quota(
                context, replace(request, instances=tuple(each.id for each in batch)), first.name
            )

    def places_of(self, context: Context, instances: Iterable[Instance]) -> dict[str, QueuePlace]:
        """The place in the queue of each instance that waits. `instances` is at most one page."""
        waiting = {
            each.attempt.claim: each.id for each in instances if each.attempt and each.state is InstanceState.WAITING
        }
        if waiting and self._news():
            with contextlib.suppress(Unavailable):
                places = self._scheduler.get_queue_places(replace(context, role=Role.ADMIN), list(waiting))
                return {waiting[claim]: place for claim, place in places.items()}
        return {}

    def queue(self, context: Context, marker: int, limit: int) -> list[QueueEntry]:
        entries = self._scheduler.get_queue(context, marker, limit)
        names = self.names_of(each.instance for each in entries)
        return [replace(each, name=names.get(each.instance, "")) for each in entries]

    def holds(self, context: Context) -> list[HoldView]:
        holds = self._scheduler.get_holds(context)
        names = self.names_of(each.instance for each in holds if each.instance)
        return [replace(each, name=names.get(each.instance or "", "")) for each in holds]

    def names_of(self, instances: Iterable[str]) -> dict[str, str]:
        return {each.id: each.name for each in self._store.outlines(sorted(set(instances)))}
