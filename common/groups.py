"""Stored server groups, as users create and see them."""

from typing import Annotated

from msgspec import Meta

from roost.common.requests import GroupPolicy
from roost.common.wire import Handle, Name, Value, View


class NewGroup(Value, frozen=True):
    name: Handle
    policy: GroupPolicy
    max_server_per_host: Annotated[int, Meta(ge=1, le=10_000)] = 1
    domain: Name | None = None
    """An aggregate metadata key, such as `rack`. The policy then applies to its values instead of to nodes."""


class GroupView(View, frozen=True):
    id: str
    name: str
    project: str
    policy: GroupPolicy
    max_server_per_host: int
    domain: str | None
    instances: int


class Member(View, frozen=True):
    """An instance that is moving is a member on two nodes."""

    instance: str
    node: str


class GroupDetail(GroupView, frozen=True):
    members: list[Member]
