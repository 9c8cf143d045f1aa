"""The flavors on offer, for which packing keeps room before anyone has asked for them."""

from collections.abc import Sequence

from roost.common.context import Context
from roost.common.instances import Flavor
from roost.common.shape import parse_shape
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.rpc import Methods


class FlavorMethods(Methods):
    def update_flavors(self, context: Context, flavors: Sequence[Flavor]) -> None:
        """Conductors send the whole list again and again, so an unchanged one must not take the ledger's lock."""
        loop, catalog = self._scheduler.loop, FlavorCatalog(tuple(flavors))
        if loop.read(context, lambda cache: cache.flavor_catalog) != catalog:
            for flavor in flavors:
                parse_shape(flavor.resources, flavor.extra_specs)
            loop.write(context, lambda cache: cache.put(catalog))
