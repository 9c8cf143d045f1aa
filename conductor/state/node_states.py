"""The conductor's copy of the nodes' states, so that showing an instance needs no call to a scheduler."""

from collections.abc import Mapping

from msgspec.structs import replace

from roost.common.instances import InstanceView
from roost.common.views import NodeState
from roost.conductor.state.instance import Instance
from roost.conductor.state.view import view_of


class NodeStateCache:
    def __init__(self) -> None:
        self.not_up: Mapping[str, NodeState] | None = None
        """By node id. None while no scheduler answers."""

    def view_of(self, instance: Instance) -> InstanceView:
        view, not_up = view_of(instance), self.not_up
        if view.node_id is None or not_up is None:
            return view
        return replace(view, node_state=not_up.get(view.node_id, NodeState.UP))
