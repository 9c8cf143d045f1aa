"""Routes for flavors."""

import contextlib

from roost.common.clients import PAGE
from roost.common.context import Context, Role
from roost.common.errors import Unavailable
from roost.common.instances import Flavor
from roost.common.wire import Name
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core

ROUTES = Routes()


@ROUTES.on("POST", "/v1/flavors", Role.ADMIN, 201)
def create_flavor(core: Core, context: Context, body: Flavor) -> Flavor:
    """Give a shape a name."""
    flavor = core.flavors.create(body)
    _tell_scheduler(core)
    return flavor


@ROUTES.on("GET", "/v1/flavors", Role.READER)
def list_flavors(core: Core, context: Context) -> list[Flavor]:
    """Every flavor."""
    return core.flavors.all()


@ROUTES.on("GET", "/v1/flavors/{flavor}", Role.READER)
def show_flavor(core: Core, context: Context, flavor: Name) -> Flavor:
    """One flavor."""
    return core.flavors.get(flavor)


@ROUTES.on("DELETE", "/v1/flavors/{flavor}", Role.ADMIN, 204)
def delete_flavor(core: Core, context: Context, flavor: Name) -> None:
    """Delete a flavor. Instances keep their own copy."""
    core.flavors.delete(flavor)
    _tell_scheduler(core)


def _tell_scheduler(core: Core) -> None:
    """Packing keeps room for flavors. The list goes whole, so the next change makes up for a lost cast."""
    with contextlib.suppress(Unavailable):
        core.scheduler.cast("update_flavors", flavors=core.flavors.all()[:PAGE])
