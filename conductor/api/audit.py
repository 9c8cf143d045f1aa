"""Routes for audits."""

from roost.common.context import Context, Role
from roost.common.http.routing import Routes
from roost.common.instances import AuditResult
from roost.common.wire import Uuid, Value
from roost.conductor.core import Conductor

ROUTES = Routes()


class Stray(Value, frozen=True):
    claim: Uuid


@ROUTES.on("GET", "/v1/audit", Role.AUDITOR)
def audit(conductor: Conductor, context: Context) -> AuditResult:
    """Compare the ledger, the journals, the guests and the instances; and Nova's servers with their allocations."""
    return conductor.nova.added_to(context, conductor.auditor.audit(context))


@ROUTES.on("POST", "/v1/audit/fix", Role.ADMIN)
def fix(conductor: Conductor, context: Context) -> AuditResult:
    """Mend the differences that are safe to mend, and return those that are left. No guest is touched."""
    return conductor.nova.added_to(context, conductor.auditor.fix(context))


@ROUTES.on("POST", "/v1/audit/destroy", Role.ADMIN, 204)
def destroy_stray(conductor: Conductor, context: Context, body: Stray) -> None:
    """Destroy the guest of a claim that no instance has, and so free the claim. Its disk goes to the trash."""
    conductor.strays.destroy_stray(context, body.claim)
