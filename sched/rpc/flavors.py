"""The flavor catalog, which lets packing keep capacity for flavors that nobody has requested yet."""

from collections.abc import Sequence

from roost.common.context import Context
from roost.common.instances import Flavor
from roost.common.shape import parse_shape
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.rpc import Methods


class FlavorMethods(Methods):
    def update_flavors(self, context: Context, flavors: Sequence[Flavor]) -> None:
        """Conductors resend the whole list periodically, so an unchanged list must not take the ledger's lock."""
        loop, catalog = self._scheduler.loop, FlavorCatalog(tuple(flavors))
        if loop.read(context, lambda cache: cache.flavor_catalog) != catalog:
            for flavor in flavors:
                parse_shape(flavor.resources, flavor.extra_specs)
            loop.write(context, lambda cache: cache.put(catalog))
