"""Routes for audits."""

from roost.common.context import Context, Role
from roost.common.instances import AuditResult
from roost.common.wire import Uuid, Value
from roost.conductor.api.routing import Routes
from roost.conductor.core import Core

ROUTES = Routes()


class Stray(Value, frozen=True):
    claim: Uuid


@ROUTES.on("GET", "/v1/audit", Role.ADMIN)
def audit(core: Core, context: Context) -> AuditResult:
    """Compare the ledger, the journals, the guests and the instances."""
    return core.auditor.audit(context)


@ROUTES.on("POST", "/v1/audit/fix", Role.ADMIN)
def fix(core: Core, context: Context) -> AuditResult:
    """Mend the differences that are safe to mend, and return those that are left. No guest is touched."""
    return core.auditor.fix(context)


@ROUTES.on("POST", "/v1/audit/destroy", Role.ADMIN, 204)
def destroy_stray(core: Core, context: Context, body: Stray) -> None:
    """Destroy the guest of a claim that no instance has, and so free the claim."""
    core.auditor.destroy_stray(context, body.claim)
