"""Authenticates the callers of both HTTP APIs, as `[api] auth_strategy` says."""

from collections.abc import Iterable
from typing import Any

import falcon
from oslo_config import cfg

from roost.common import config, wire
from roost.common.context import Context, Role
from roost.common.errors import Forbidden, InvalidInput, NotAuthenticated
from roost.common.http.app import token_of
from roost.common.http.health import Application
from roost.common.http.keystone import Identity, KeystoneGuard, role_names
from roost.common.http.server import HttpServer
from roost.common.http.tokens import PREFIX, Tokens


class Access:
    """Roost's own tokens."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def wrap(self, application: Application) -> Application:
        return application

    def caller(self, request: falcon.Request, request_id: str) -> Context:
        return self._tokens.authenticate(token_of(request), request_id)


class _Trusting(Access):
    """noauth2: besides Roost's tokens, `USER` or `USER:PROJECT` is accepted unchecked. The user `admin` is an admin."""

    def caller(self, request: falcon.Request, request_id: str) -> Context:
        user, _, project = (request.get_header("X-Auth-Token") or "").partition(":")
        if user.startswith(PREFIX):
            return super().caller(request, request_id)
        if not user:
            raise NotAuthenticated("send X-Auth-Token: admin, or USER:PROJECT")
        roles = role_names(request.get_header("X-Roles", default="admin" if user == "admin" else "member"))
        who = Identity(user, project or user, roles)
        return _context(request_id, who, _role_in_view(who))


class _OnlyKeystone(Access):
    """Keystone's tokens, with the refusals that Placement's clients expect."""

    def __init__(self, keystone: KeystoneGuard) -> None:
        self._keystone = keystone

    def wrap(self, application: Application) -> Application:
        def serve(environ: dict[str, Any], start_response: object) -> Iterable[bytes]:
            if environ["PATH_INFO"] in ("", "/"):
                return application(environ, start_response)
            return self._keystone.serve(application, environ, start_response)

        return serve

    def caller(self, request: falcon.Request, request_id: str) -> Context:
        who = Identity.confirmed_in(request.env)
        return _context(request_id, who, _role_in_view(who))


class _AlsoKeystone(Access):
    """Roost's tokens, which are never shown to Keystone, and Keystone's if its settings can be used."""

    def __init__(self, tokens: Tokens, keystone: KeystoneGuard | None) -> None:
        super().__init__(tokens)
        self._keystone = keystone

    def caller(self, request: falcon.Request, request_id: str) -> Context:
        token = token_of(request).strip()
        if not token or token.startswith(PREFIX):
            return super().caller(request, request_id)
        if not self._keystone:
            raise NotAuthenticated("this conductor takes only Roost's own tokens; its log says why at start-up")
        who = self._keystone.identify(token, request.method, request.env["PATH_INFO"])
        return _context(request_id, who, _role_on_conductor(who))


def access_for(conf: cfg.ConfigOpts, tokens: Tokens, server: HttpServer) -> Access:
    """For the Resource View API."""
    if conf.api.auth_strategy == "keystone":
        return _OnlyKeystone(KeystoneGuard(conf))
    if conf.api.auth_strategy == "token":
        return Access(tokens)
    if not server.is_loopback:
        raise InvalidInput(
            "[api] auth_strategy = noauth2 lets anyone in, so [scheduler] bind must be a loopback address, "
            f"not {conf.scheduler.bind}"
        )
    return _Trusting(tokens)


def conductor_access(conf: cfg.ConfigOpts, tokens: Tokens) -> Access:
    """A conductor may share `[api]` with schedulers, and lack their extra or their account. It still has to start."""
    if conf.api.auth_strategy != "keystone":
        return Access(tokens)
    try:
        return _AlsoKeystone(tokens, KeystoneGuard(conf))
    except InvalidInput as error:
        config.note(conf, "api", "auth_strategy", f"has no effect, so only Roost's own tokens work: {error.message}")
        return _AlsoKeystone(tokens, None)


def _role_in_view(who: Identity) -> Role:
    """Every tenant is a project reader, so only system scope gives READER."""
    if who.roles & {"admin", "service"}:
        return Role.ADMIN
    if who.roles & {"reader", "member"} and (who.system or who.project):
        return Role.READER if who.system else Role.MEMBER
    raise Forbidden("the caller needs the role admin, service, member or reader, on a project or the system")


def _role_on_conductor(who: Identity) -> Role:
    """No one is a MEMBER, or each of Nova's tenants could build instances that Nova's quotas do not count."""
    if who.system or who.project:
        if "admin" in who.roles:
            return Role.ADMIN
        if who.roles & {"reader", "member"}:
            return Role.AUDITOR if who.system else Role.READER
    raise Forbidden("the caller needs the role admin, member or reader, on a project or the system")


def _context(request_id: str, who: Identity, role: Role) -> Context:
    return wire.parse(Context(request_id, who.project, who.user, role), Context, "the caller")
