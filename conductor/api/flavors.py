"""Routes for flavors."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.instances import Flavor
from roost.common.wire import Name
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("POST", "/v1/flavors", Role.ADMIN, 201)
def create_flavor(conductor: Conductor, context: Context, body: Flavor) -> Flavor:
    """Give a shape a name."""
    return conductor.flavors.create(body)


@ROUTES.on("GET", "/v1/flavors", Role.READER)
def list_flavors(conductor: Conductor, context: Context) -> list[Flavor]:
    """Every flavor."""
    return conductor.flavors.store.all()


@ROUTES.on("GET", "/v1/flavors/{flavor}", Role.READER)
def show_flavor(conductor: Conductor, context: Context, flavor: Name) -> Flavor:
    """One flavor."""
    return conductor.flavors.store.get(flavor)


@ROUTES.on("DELETE", "/v1/flavors/{flavor}", Role.ADMIN, 204)
def delete_flavor(conductor: Conductor, context: Context, flavor: Name) -> None:
    """Delete a flavor. Instances keep their own copy."""
    conductor.flavors.delete(flavor)
