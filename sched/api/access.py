"""Authenticates callers, with one class for each `[api] auth_strategy`."""

from collections.abc import Iterable
from typing import Any

import falcon
from oslo_config import cfg

from roost.common import wire
from roost.common.context import Context, Role
from roost.common.errors import Forbidden, InvalidInput, NotAuthenticated
from roost.common.http.app import token_of
from roost.common.http.health import Application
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
        roles = request.get_header("X-Roles", default="admin" if user == "admin" else "member")
        return _context(request_id, user, project or user, roles, system=False)


class _Keystone(Access):
    """keystonemiddleware strips the identity headers that a caller sent, and sets those that Keystone confirms."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        try:
            from keystoneauth1.exceptions import ClientException
            from keystonemiddleware.auth_token import AuthProtocol
            from keystonemiddleware.exceptions import KeystoneMiddlewareException
        except ImportError:
            raise InvalidInput("[api] auth_strategy = keystone needs Roost's [keystone] extra") from None
        try:
            self._middleware = AuthProtocol(self._let_in, {"oslo_config_config": conf})
        except (ClientException, KeystoneMiddlewareException, cfg.Error) as error:
            raise InvalidInput(f"[keystone_authtoken] is not valid: {error}") from None

    def wrap(self, application: Application) -> Application:
        self._application = application

        def serve(environ: dict[str, Any], start_response: object) -> Iterable[bytes]:
            checked: Application = application if environ["PATH_INFO"] in ("", "/") else self._middleware
            return checked(environ, start_response)

        return serve

    def _let_in(self, environ: dict[str, Any], start_response: object) -> Iterable[bytes]:
        return self._application(environ, start_response)

    def caller(self, request: falcon.Request, request_id: str) -> Context:
        header = request.get_header
        if header("X-Identity-Status") != "Confirmed":
            raise NotAuthenticated("send a token that Keystone confirms in X-Auth-Token")
        system = header("OpenStack-System-Scope") == "all"
        return _context(request_id, header("X-User-Id"), header("X-Project-Id"), header("X-Roles") or "", system=system)


def access_for(conf: cfg.ConfigOpts, tokens: Tokens, server: HttpServer) -> Access:
    if conf.api.auth_strategy == "keystone":
        return _Keystone(conf)
    if conf.api.auth_strategy == "token":
        return Access(tokens)
    if not server.is_loopback:
        raise InvalidInput(
            "[api] auth_strategy = noauth2 lets anyone in, so [scheduler] bind must be a loopback address, "
            f"not {conf.scheduler.bind}"
        )
    return _Trusting(tokens)


def _context(request_id: str, user: str | None, project: str | None, roles: str, *, system: bool) -> Context:
    """Map Keystone roles to a Roost role. Every tenant is a project reader, so only system scope gives READER."""
    held = {name.strip().lower() for name in roles.split(",")}
    if held & {"admin", "service"}:
        role = Role.ADMIN
    elif held & {"reader", "member"} and (system or project):
        role = Role.READER if system else Role.MEMBER
    else:
        raise Forbidden("the caller needs the role admin, service, member or reader, on a project or the system")
    return wire.parse(Context(request_id, project, user, role), Context, "the caller")
