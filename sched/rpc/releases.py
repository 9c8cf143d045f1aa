"""Nodes that their agent has given up."""

from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.context import Context, Role
from roost.common.reports import MAX_NODES_PER_MESSAGE
from roost.common.wire import Counter, Uuid
from roost.sched.fleet import registration
from roost.sched.rpc import Methods

Epochs = Annotated[dict[Uuid, Counter], Meta(max_length=MAX_NODES_PER_MESSAGE)]


class ReleaseMethods(Methods):
    @bus.method
    def release_nodes(self, context: Context, epochs: Epochs) -> list[str]:
        context.require(Role.ADMIN)
        return self._scheduler.loop.write(context, lambda cache: registration.release_nodes(cache, epochs))
