"""The route for audits."""

from roost.common.context import Context, Role
from roost.common.instances import AuditResult
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core

ROUTES = Routes()


@ROUTES.on("GET", "/v1/audit", Role.ADMIN)
def audit(core: Core, context: Context) -> AuditResult:
    """Compare the ledger, the journals, the guests and the instances."""
    return core.auditor.audit(context)
