"""The route that tells callers who they are."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.wire import View
from roost.conductor.core import Conductor

ROUTES = Routes()


class CallerView(View, frozen=True):
    user: str
    project: str
    role: Role


@ROUTES.on("GET", "/v1/caller", Role.READER)
def show_caller(conductor: Conductor, context: Context) -> CallerView:
    """The user, project and role of the token. It needs no scheduler."""
    return CallerView(context.user_id or "", context.project, context.role)
