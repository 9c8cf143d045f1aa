"""What a scheduler reports about the Nova that it serves."""

from roost.common.instances import InstancePlace
from roost.common.wire import View


class NovaRole(View, frozen=True):
    serves_nova: bool
    is_default: bool
    """No node has an agent, so every question is about Nova's hosts."""


class NovaServerView(InstancePlace, frozen=True):
    created_at: float
    deleted_at: float | None


class NovaFlavorView(View, frozen=True):
    name: str
    resources: dict[str, int]
