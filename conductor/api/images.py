"""The route for the nodes' images."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.guests import ImageView
from roost.common.http.routing import Routes
from roost.common.wire import Text
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("GET", "/v1/images", Role.READER)
def list_images(conductor: Conductor, context: Context, marker: Text = "", limit: Limit = PAGE) -> list[ImageView]:
    """A page of the nodes' images, in order of name, after the name `marker`. Only the last page is empty."""
    return conductor.scheduler.get_images(context, marker, limit)
