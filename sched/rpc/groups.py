"""Stored server groups."""

import logging

from roost.common.context import Context
from roost.common.groups import GroupDetail, GroupView, NewGroup
from roost.common.logs import event
from roost.common.requests import Group
from roost.sched.claims import notes
from roost.sched.fleet import groups
from roost.sched.ledger.cache import Cache
from roost.sched.rpc import Methods

LOG = logging.getLogger(__name__)


class GroupMethods(Methods):
    def create_group(self, context: Context, group: NewGroup) -> GroupView:
        view = self._scheduler.loop.write(
            context, lambda cache: groups.group_view(cache, groups.create_group(cache, context, group))
        )
        event(LOG, "created a group", request=context.request_id, group=view.name, id=view.id, by=context.user_id)
        return view

    def get_group(self, context: Context, group: str) -> Group:
        return self._scheduler.loop.read(context, lambda cache: groups.find_group(cache, context, group))

    def describe_group(self, context: Context, group: str) -> GroupDetail:
        return self._scheduler.loop.read(
            context, lambda cache: groups.group_detail(cache, groups.find_group(cache, context, group))
        )

    def get_groups(self, context: Context, marker: str, limit: int) -> list[GroupView]:
        def page(cache: Cache) -> list[GroupView]:
            return [groups.group_view(cache, each) for each in groups.page_of_groups(cache, context, marker, limit)]

        return self._scheduler.loop.read(context, page)

    def delete_group(self, context: Context, group: str) -> None:
        self._scheduler.loop.write(
            context, lambda cache: notes.delete_group(cache, groups.find_group(cache, context, group))
        )
        event(LOG, "deleted a group", request=context.request_id, group=group, by=context.user_id)
