"""Routes for flavors."""

import contextlib

from roost.common.clients import PAGE
from roost.common.context import Context, Role
from roost.common.errors import Unavailable
from roost.common.instances import Flavor
from roost.common.wire import Name
from roost.conductor.actions.conductor import Conductor
from roost.conductor.api.parsing import Routes

ROUTES = Routes()


@ROUTES.on("POST", "/v1/flavors", Role.ADMIN, 201)
def create_flavor(conductor: Conductor, context: Context, body: Flavor) -> Flavor:
    """Give a shape a name."""
    flavor = conductor.flavors.create(body)
    _tell_scheduler(conductor)
    return flavor


@ROUTES.on("GET", "/v1/flavors", Role.READER)
def list_flavors(conductor: Conductor, context: Context) -> list[Flavor]:
    """Every flavor."""
    return conductor.flavors.all()


@ROUTES.on("GET", "/v1/flavors/{flavor}", Role.READER)
def show_flavor(conductor: Conductor, context: Context, flavor: Name) -> Flavor:
    """One flavor."""
    return conductor.flavors.get(flavor)


@ROUTES.on("DELETE", "/v1/flavors/{flavor}", Role.ADMIN, 204)
def delete_flavor(conductor: Conductor, context: Context, flavor: Name) -> None:
    """Delete a flavor. Instances keep their own copy."""
    conductor.flavors.delete(flavor)
    _tell_scheduler(conductor)


def _tell_scheduler(conductor: Conductor) -> None:
    """Packing keeps room for flavors. The list goes whole, so the next change makes up for a lost cast."""
    with contextlib.suppress(Unavailable):
        conductor.scheduler.cast("update_flavors", flavors=conductor.flavors.all()[:PAGE])
