"""Routes for flavors."""

from roost.common.context import Context, Role
from roost.common.instances import Flavor
from roost.common.wire import Name
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core

ROUTES = Routes()


@ROUTES.on("POST", "/v1/flavors", Role.ADMIN, 201)
def create_flavor(core: Core, context: Context, body: Flavor) -> Flavor:
    """Give a shape a name."""
    return core.flavors.create(body)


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
