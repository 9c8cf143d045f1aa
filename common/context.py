"""The request context: the caller's identity and the request id. Every call sends it as oslo.messaging's context."""

import uuid
from enum import StrEnum

from roost.common.errors import Forbidden
from roost.common.wire import Seconds, Text, Value

DEFAULT_PROJECT = "default"


class Role(StrEnum):
    READER = "reader"
    MEMBER = "member"
    ADMIN = "admin"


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
        return None if self.role is Role.ADMIN else self.project

    def require(self, role: Role) -> None:
        ranks = list(Role)
        if ranks.index(self.role) < ranks.index(role):
            raise Forbidden(f"this needs the {role} role, and the caller has the {self.role} role")


def new_request_id() -> str:
    return f"req-{uuid.uuid4()}"
