"""Asks Keystone who holds a token, through keystonemiddleware and the options of `[keystone_authtoken]`."""

import importlib
import io
import logging
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from oslo_config import cfg

from roost.common import config
from roost.common.errors import InvalidInput, NotAuthenticated, Unavailable
from roost.common.http.health import Application
from roost.common.logs import Outage, without_passwords
from roost.common.messaging.certificates import check_certificates

LOG = logging.getLogger(__name__)

SECTION = "keystone_authtoken"
ANSWER_S = 10
"""By the library's default, a request would wait for ever for a Keystone that hangs."""

_NEXT = "roost.next_application"


class Identity(NamedTuple):
    user: str | None
    project: str | None
    roles: frozenset[str]
    system: bool = False

    @classmethod
    def confirmed_in(cls, environ: Mapping[str, Any]) -> "Identity":
        """keystonemiddleware strips the identity headers that a caller sent, and sets those that Keystone confirms."""
        if environ.get("HTTP_X_IDENTITY_STATUS") != "Confirmed":
            raise NotAuthenticated("send a token that Keystone confirms in X-Auth-Token")
        roles, system = role_names(environ.get("HTTP_X_ROLES") or ""), environ.get("HTTP_OPENSTACK_SYSTEM_SCOPE")
        return cls(environ.get("HTTP_X_USER_ID"), environ.get("HTTP_X_PROJECT_ID"), roles, system == "all")


def role_names(text: str) -> frozenset[str]:
    return frozenset(name.strip().lower() for name in text.split(","))


class KeystoneGuard:
    """The constructor connects to nothing. It raises `InvalidInput` for settings under which every request fails."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        try:
            from keystoneauth1.exceptions import ClientException
            from keystonemiddleware.auth_token import AuthProtocol, list_opts
            from keystonemiddleware.exceptions import KeystoneMiddlewareException
        except ImportError:
            raise InvalidInput("[api] auth_strategy = keystone needs Roost's [keystone] extra") from None
        config.register(conf, dict(list_opts()))
        conf.set_default("http_connect_timeout", ANSWER_S, SECTION)
        _check_files_and_libraries(conf[SECTION])
        try:
            self._middleware = AuthProtocol(_go_on, {"oslo_config_config": conf})
            if dict(conf[SECTION]).get("use_oslo_cache"):
                # The library reads [cache] at the first request. One with no token reaches no server.
                trial = AuthProtocol(_go_on, {"oslo_config_config": conf, "delay_auth_decision": True})
                _identity_headers(trial, "", "GET", "/")
            _check_account(conf)
        except InvalidInput:
            raise
        except Exception as error:  # the plug-ins for accounts and for caches raise errors of their own
            config.check(conf)
            raise InvalidInput(f"[{SECTION}] is not valid: {without_passwords(error)}") from None
        self._faults = ClientException, KeystoneMiddlewareException
        self._outage = Outage(LOG, "Keystone")

    def serve(self, application: Application, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Refuse the request as every OpenStack service would, or pass it on with the caller's identity."""
        return self._guarded(environ | {_NEXT: application}, start_response)

    def identify(self, token: str, verb: str, path: str) -> Identity:
        """The verb and the path count only for an application credential that has access rules."""
        status, headers = _identity_headers(self._guarded, token, verb, path)
        if status >= 500:
            raise Unavailable("Keystone cannot confirm the token now; the daemon's log has the cause")
        return Identity.confirmed_in(headers)

    def _guarded(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """The library answers 503 for some of Keystone's faults, and raises others, such as a bad certificate."""
        try:
            answer: Iterable[bytes] = self._middleware(environ, start_response)
        except self._faults as error:
            self._outage.failed(error)
            start_response("503 Service Unavailable", [("Content-Length", "0")])
            return []
        if "keystone.token_info" in environ:
            self._outage.ended()
        return answer


def _go_on(environ: dict[str, Any], start_response: object) -> Iterable[bytes]:
    application: Application = environ[_NEXT]
    return application(environ, start_response)


def _identity_headers(middleware: Application, token: str, verb: str, path: str) -> tuple[int, dict[str, Any]]:
    """Send the middleware a request that has only a token. Returns its status, and what it passed on, if anything."""
    passed: dict[str, Any] = {}
    statuses: list[str] = []

    def keep(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        passed.update(environ)
        start_response("204 No Content", [])
        return []

    request = {"REQUEST_METHOD": verb, "PATH_INFO": path, "SERVER_NAME": "roost", "SERVER_PORT": "80"}
    wsgi = {"wsgi.url_scheme": "http", "wsgi.input": io.BytesIO()}
    environ = {**request, **wsgi, "HTTP_X_AUTH_TOKEN": token, _NEXT: keep}
    list(middleware(environ, lambda status, *_: statuses.append(status)))
    return int(statuses[-1].split()[0]), passed


def _check_files_and_libraries(group: Mapping[str, Any]) -> None:
    stated = dict(group)
    # requests also takes a folder of certificates.
    trusted = None if stated["insecure"] or os.path.isdir(stated["cafile"] or "") else stated["cafile"]
    check_certificates(f"[{SECTION}]", ("cafile", "certfile", "keyfile"), {**stated, "cafile": trusted})
    if with_tls := stated.get("memcache_tls_enabled"):
        names = "memcache_tls_cafile", "memcache_tls_certfile", "memcache_tls_keyfile"
        check_certificates(f"[{SECTION}]", names, stated)
    if stated["memcached_servers"] and not stated.get("use_oslo_cache"):
        _need("bmemcached" if with_tls or stated.get("memcache_sasl_enabled") else "memcache", "memcached_servers")
    # The library has renamed this option.
    if (stated.get("cache_security_strategy") or stated.get("memcache_security_strategy") or "").upper() == "ENCRYPT":
        _need("cryptography", "memcache_security_strategy")


def _need(module: str, option: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError:
        raise InvalidInput(
            f"[{SECTION}] {option} needs the module {module}: install Roost's [keystone] extra"
        ) from None


def _check_account(conf: cfg.ConfigOpts) -> None:
    """The library would notice these only when it first signs in."""
    section = conf[SECTION].auth_section or SECTION
    account = dict(conf[section])
    if not (account.get("auth_type") or account.get("admin_user") or account.get("admin_token")):
        raise InvalidInput(f"[{section}] needs auth_type, auth_url and the account with which Roost checks tokens")
    if not account.get("auth_url", True):
        raise InvalidInput(f"[{section}] needs auth_url")
    if account.get("auth_type") not in ("password", "v3password"):
        return
    if not (account.get("password") and (account.get("username") or account.get("user_id"))):
        raise InvalidInput(f"[{section}] needs a username or a user_id, and a password")
