"""Routes for quotas, the queue and usage."""

from roost.common.clients import PAGE, Limit
from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.sharing.queue import HoldView, QueueEntry
from roost.common.sharing.quotas import ProjectUsage, QuotaChange, QuotaView
from roost.common.wire import Amount, Name, Seconds
from roost.conductor.core import Conductor

ROUTES = Routes()


@ROUTES.on("GET", "/v1/quotas", Role.READER)
def list_quotas(conductor: Conductor, context: Context) -> list[QuotaView]:
    """Each project that has a quota or uses anything, as far as the caller may see."""
    return conductor.scheduler.get_quotas(context)


@ROUTES.on("GET", "/v1/quota", Role.READER)
def show_own_quota(conductor: Conductor, context: Context) -> QuotaView:
    """The limits and use of the caller's own project."""
    return conductor.scheduler.get_quota(context)


@ROUTES.on("GET", "/v1/quotas/{project}", Role.READER)
def show_quota(conductor: Conductor, context: Context, project: Name) -> QuotaView:
    """One project's limits and use. The project `*` has the default quota."""
    return conductor.scheduler.get_quota(context, project)


@ROUTES.on("PATCH", "/v1/quotas/{project}", Role.ADMIN)
def change_quota(conductor: Conductor, context: Context, project: Name, body: QuotaChange) -> QuotaView:
    """Set or remove some limits. Nothing that runs is stopped."""
    return conductor.scheduler.change_quota(context, project, body)


@ROUTES.on("GET", "/v1/queue", Role.READER)
def list_queue(conductor: Conductor, context: Context, marker: Amount = 0, limit: Limit = PAGE) -> list[QueueEntry]:
    """A page of the waiting requests that the caller may see, in order, after the position `marker`."""
    return conductor.projects.queue(context, marker, limit)


@ROUTES.on("GET", "/v1/holds", Role.AUDITOR)
def list_holds(conductor: Conductor, context: Context) -> list[HoldView]:
    """The room that is held for waiting requests and by plans."""
    return conductor.projects.holds(context)


@ROUTES.on("GET", "/v1/usage", Role.READER)
def list_usage(
    conductor: Conductor,
    context: Context,
    project: Name | None = None,
    since: Seconds = 0,
    until: Seconds | None = None,
) -> list[ProjectUsage]:
    """The hours of each resource class by project, between two times in seconds since 1970."""
    return conductor.projects.get_usage(context, project, since, until)
