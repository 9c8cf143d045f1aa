"""Quotas and usage, as callers give and see them."""

from typing import Annotated

from msgspec import Meta

from roost.common.claims import Priority
from roost.common.requests import MAX_KEYS
from roost.common.wire import Name, Value, View

INSTANCES = "instances"
"""Stands beside the resource classes, in limits and in use."""
EVERY_PROJECT = "*"
"""Stands for the project in the default quota."""
UNLIMITED = -1

LimitChanges = Annotated[dict[Name, Annotated[int, Meta(ge=UNLIMITED, le=2**53)] | None], Meta(max_length=MAX_KEYS)]


class QuotaChange(Value, frozen=True):
    """A limit of -1 is none, whatever the default quota says. Null removes the project's own limit, or all of them."""

    limits: LimitChanges | None = {}
    preemptible_limits: LimitChanges | None = {}
    max_priority: Priority | None = None
    unset_max_priority: bool = False


class QuotaView(View, frozen=True):
    """The limits in force, which include those of the default quota. What is not named has no limit."""

    project: str
    limits: dict[str, int]
    used: dict[str, int]
    preemptible_limits: dict[str, int]
    preemptible_used: dict[str, int]
    max_priority: int | None


class QuotaRoom(View, frozen=True):
    """How many more instances of a shape a project's quota allows."""

    project: str
    fits: int
    reason: str
    """The limit that would refuse one more than that."""


class ProjectUsage(View, frozen=True):
    project: str
    hours: dict[str, float]
    """By resource class, and `instances`: the amount times the hours for which it was held."""
    preemptible_hours: dict[str, float]
    """The part of `hours` that preemptible instances had."""
