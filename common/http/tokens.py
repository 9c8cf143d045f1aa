"""Tokens for the HTTP APIs. Only a token's hash is stored, so it is shown once."""

import hashlib
import secrets
import time
from typing import Any

import sqlalchemy as sa

from roost.common import wire
from roost.common.context import DEFAULT_PROJECT, Context, Role
from roost.common.db.engine import TABLE_OPTIONS, Database
from roost.common.errors import Conflict, NotAuthenticated, NotFound, quoted

PREFIX = "roost_"

TRUST_S = 0.25
"""How long a server caches a valid token, so that a burst of requests needs few database reads."""

METADATA = sa.MetaData()
TOKENS = sa.Table(
    "tokens",
    METADATA,
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("digest", sa.String(64), nullable=False),
    sa.Column("role", sa.String(16), nullable=False),
    sa.Column("project", sa.String(255), nullable=False),
    sa.Column("created_at", sa.Double(), nullable=False),
    sa.UniqueConstraint("digest", name="tokens_digest"),
    **TABLE_OPTIONS,
)
_BY_DIGEST = TOKENS.select().where(TOKENS.c.digest == sa.bindparam("digest"))


class TokenView(wire.View, frozen=True):
    name: wire.Name
    role: Role
    project: wire.Name
    created_at: float


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._trusted: dict[str, tuple[float, Any]] = {}

    def create(self, name: str, role: Role, project: str = DEFAULT_PROJECT) -> str:
        row = wire.plain(wire.parse(TokenView(name, role, project, time.time()), TokenView, "the token"))
        token = PREFIX + secrets.token_urlsafe(32)
        try:
            self._database.write(lambda db: db.execute(TOKENS.insert().values(digest=_digest(token), **row)))
        except sa.exc.IntegrityError:
            raise Conflict(f"a token named {quoted(name)} exists: revoke it, or choose another name") from None
        return token

    def all(self) -> list[TokenView]:
        with self._database.reading() as db:
            rows = db.execute(TOKENS.select().order_by(TOKENS.c.name)).all()
        return [TokenView(row.name, Role(row.role), row.project, row.created_at) for row in rows]

    def revoke(self, name: str) -> None:
        if not self._database.write(lambda db: db.execute(TOKENS.delete().where(TOKENS.c.name == name)).rowcount):
            raise NotFound(f"there is no token named {quoted(name)}")
        time.sleep(TRUST_S)  # so that no server still has the token cached once this returns

    def authenticate(self, token: str | None, request_id: str) -> Context:
        if not token:
            raise NotAuthenticated("send a token in X-Auth-Token; `roost token create` makes one")
        digest, now = _digest(token), time.monotonic()
        until, row = self._trusted.get(digest, (now, None))
        if row is None or now >= until:
            with self._database.reading() as db:
                row = db.execute(_BY_DIGEST, {"digest": digest}).first()
            if row is None:
                self._trusted.pop(digest, None)
                raise NotAuthenticated("the token is not valid; `roost token create` makes a new one")
            self._trusted[digest] = now + TRUST_S, row
        return Context(request_id, row.project, row.name, Role(row.role))


def _digest(token: str) -> str:
    # A token is 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
