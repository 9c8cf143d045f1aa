"""The flavors on offer, for which packing keeps room before anyone has asked for them."""

from typing import Annotated

from msgspec import Meta

from roost.common import bus
from roost.common.clients import PAGE
from roost.common.context import Context, Role
from roost.common.instances import Flavor
from roost.common.shape import parse_shape
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.rpc import Methods


class FlavorMethods(Methods):
    @bus.method
    def update_flavors(self, context: Context, flavors: Annotated[tuple[Flavor, ...], Meta(max_length=PAGE)]) -> None:
        context.require(Role.ADMIN)
        for flavor in flavors:
            parse_shape(flavor.resources, flavor.extra_specs)
        self._scheduler.loop.write(context, lambda cache: cache.put(FlavorCatalog(flavors)))
