"""Reads another OpenStack service with the credentials that nova.conf has for it."""

from typing import Any, TypeVar

from oslo_config import cfg

from roost.common import config, wire
from roost.common.errors import Forbidden, InvalidInput, NotFound, RoostError, Unavailable
from roost.common.logs import without_passwords

T = TypeVar("T")

TIMEOUT_S = 30


class OpenStackService:
    """Thread-safe. It sends nothing but GET requests, and none before the first `get`."""

    def __init__(self, nova: cfg.ConfigOpts, section: str, service_type: str, version: str = "") -> None:
        try:
            from keystoneauth1 import loading
            from keystoneauth1.exceptions import ClientException
        except ImportError:
            raise InvalidInput(f"Nova's [{section}] can be used only with Roost's [keystone] extra") from None
        self.name = section.capitalize()
        self._section, self._failure = section, ClientException
        self._headers = {"OpenStack-API-Version": f"{service_type} {version}"} if version else {}
        loading.register_auth_conf_options(nova, section)
        loading.register_session_conf_options(nova, section)
        loading.register_adapter_conf_options(nova, section, include_deprecated=False)
        defaults = {"service_type": service_type, "valid_interfaces": ["internal", "public"], "timeout": TIMEOUT_S}
        for option, value in defaults.items():
            nova.set_default(option, value, section)
        config.check(nova)
        try:
            if not (auth := loading.load_auth_from_conf_options(nova, section)):
                raise InvalidInput(f"Nova's [{section}] has no auth_type, so Roost cannot ask {self.name}")
            session = loading.load_session_from_conf_options(nova, section, auth=auth)
            self._adapter: Any = loading.load_adapter_from_conf_options(nova, section, session=session)
        except (ClientException, cfg.Error, TypeError) as error:
            raise InvalidInput(f"Nova's [{section}] is not valid: {without_passwords(error)}") from None

    def get(self, path: str, kind: type[T]) -> T:
        try:
            answer = self._adapter.get(path, headers={"Accept": "application/json", **self._headers}, log=False)
        except (self._failure, OSError) as error:
            raise self._translated(error, path) from None
        try:
            return wire.decode(answer.content, kind, f"its answer to GET {path}")
        except InvalidInput as error:
            raise Unavailable(f"{self.name} cannot be understood: {error.message}") from None

    def _translated(self, error: Exception, path: str) -> RoostError:
        status, cause = getattr(error, "http_status", None), without_passwords(error)[:300]
        if status in (401, 403):
            return Forbidden(f"the credentials in Nova's [{self._section}] are refused: {cause}")
        if status == 404:
            return NotFound(f"{self.name} does not have {path}")
        return Unavailable(f"cannot read {self.name}: {cause}")
