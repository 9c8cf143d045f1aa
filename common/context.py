"""The request context: the caller's identity and the request id. Every call sends it as oslo.messaging's context."""

import uuid
from enum import StrEnum

from msgspec.structs import replace

from roost.common.errors import Forbidden, InvalidInput, quoted
from roost.common.wire import Seconds, Text, Value

DEFAULT_PROJECT = "default"


class Role(StrEnum):
    READER = "reader"
    MEMBER = "member"
    ADMIN = "admin"
    AUDITOR = "auditor"
    """Reads the whole fleet and every project, and changes nothing."""


_INCLUDED = {
    Role.READER: {Role.READER},
    Role.MEMBER: {Role.READER, Role.MEMBER},
    Role.AUDITOR: {Role.READER, Role.AUDITOR},
    Role.ADMIN: set(Role),
}


class Context(Value, frozen=True):
    """An RPC caller is an admin unless it names a lower role, because the broker has authenticated it."""

    request_id: Text | None = None
    project_id: Text | None = None
    user_id: Text | None = None
    role: Role = Role.ADMIN
    timeout_s: Seconds | None = None
    """How long the caller waits. Work that cannot start within it is skipped."""

    @property
    def project(self) -> str:
        return self.project_id or DEFAULT_PROJECT

    @property
    def scope(self) -> str | None:
        """The one project that the caller may see, or None for all."""
        return None if self.has(Role.AUDITOR) else self.project

    def has(self, role: Role) -> bool:
        return role in _INCLUDED[self.role]

    def require(self, role: Role) -> None:
        if not self.has(role):
            either = ", or the auditor role" if role is Role.AUDITOR else ""
            needed = Role.ADMIN if either else role
            raise Forbidden(f"this needs the {needed} role{either}, and the caller has the {self.role} role")

    def scope_within(self, project: str | None) -> str | None:
        """`scope`, narrowed to the project that the caller asks about, if any."""
        if project and self.scope not in (None, project):
            raise Forbidden(f"the caller may see only the project {quoted(self.project)}")
        return project or self.scope

    def acting_in(self, project: str | None) -> "Context":
        if project == "*":
            raise InvalidInput("* is no project: it stands for the default quota")
        return replace(self, project_id=self.scope_within(project)) if project else self


def new_request_id() -> str:
    return f"req-{uuid.uuid4()}"
