"""The WSGI application: tokens, request ids, errors, and the routes of every module in this package."""

import logging
import re
from functools import partial
from types import SimpleNamespace
from typing import Any

import falcon
import msgspec

from roost.common.context import new_request_id
from roost.common.errors import RoostError
from roost.common.packages import modules_of
from roost.conductor import api
from roost.conductor.api.openapi import document
from roost.conductor.api.routing import Route
from roost.conductor.core import Core
from roost.conductor.web import add_page

LOG = logging.getLogger(__name__)

REQUEST_ID = "X-Request-Id"
_REQUEST_ID_FORM = re.compile(r"req-[0-9a-zA-Z-]{1,60}")


def all_routes() -> list[Route]:
    return [route for module in modules_of(api) for route in getattr(module, "ROUTES", ())]


def create_app(core: Core) -> falcon.App[Any, Any]:
    app: falcon.App[Any, Any] = falcon.App(middleware=[_Gate(core)])
    responders: dict[str, dict[str, Any]] = {}
    for route in all_routes():
        responders.setdefault(route.path, {})[f"on_{route.verb.lower()}"] = partial(route.respond, core)
    for path, verbs in responders.items():
        app.add_route(path, SimpleNamespace(**verbs))
    app.add_route("/openapi.json", SimpleNamespace(on_get=_describe))
    add_page(app)
    app.add_error_handler(Exception, _on_error)
    app.add_error_handler(falcon.HTTPError, _on_error)
    return app


def _describe(request: falcon.Request, response: falcon.Response) -> None:
    response.data = msgspec.json.encode(document(all_routes()))


class _Gate:
    """A caller may choose the request id, which makes a build safe to send again."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        offered = request.get_header(REQUEST_ID) or ""
        request_id = offered if _REQUEST_ID_FORM.fullmatch(offered) else new_request_id()
        response.set_header(REQUEST_ID, request_id)
        if request.path.startswith("/v1/"):
            token = request.get_header("X-Auth-Token") or (request.auth or "").removeprefix("Bearer ")
            request.context.caller = self._core.tokens.authenticate(token, request_id)


def _on_error(request: falcon.Request, response: falcon.Response, error: Exception, params: dict[str, Any]) -> None:
    request_id = response.get_header(REQUEST_ID)
    if isinstance(error, RoostError):
        status, body = error.status, {**error.kwargs, "code": error.code, "message": error.message}
    elif isinstance(error, falcon.HTTPError):
        response.set_headers(error.headers or {})
        status = error.status_code
        body = {
            "code": "not_found" if status == 404 else "invalid_input",
            "message": error.description or error.title,
        }
    else:
        LOG.error("a request failed request=%s", request_id, exc_info=error)
        status, body = (
            500,
            {"code": "failed", "message": f"the conductor failed; its log has more under {request_id}"},
        )
    if status == 413:
        response.set_header("Connection", "close")
    response.status = status
    response.data = msgspec.json.encode({"error": body})
