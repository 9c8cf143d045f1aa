"""The WSGI application: microversions, access, errors, and the routes of every module in this package."""

import html
import logging
import re
import time
from email.utils import formatdate
from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

import falcon
import msgspec

from roost.common.context import Context, new_request_id
from roost.common.errors import Forbidden, InvalidInput, NotFound, RoostError, quoted
from roost.common.monitoring import Application
from roost.common.packages import modules_of
from roost.sched import api
from roost.sched.api import codes
from roost.sched.api.access import Access
from roost.sched.api.routing import LATEST, Call, Reply, Route, Shared
from roost.sched.core import Core

LOG = logging.getLogger(__name__)

REQUEST_ID = "X-OpenStack-Request-Id"
VERSION = "OpenStack-API-Version"

_REQUEST_ID_FORM = re.compile(r"req-[0-9a-f-]{36}")
_RANGE = {"min_version": "1.0", "max_version": f"1.{LATEST}"}


def create_app(core: Core, access: Access) -> Application:
    app: falcon.App[Any, Any] = falcon.App(middleware=[_Gate(access)])
    app.resp_options.default_media_type = None  # type: ignore[assignment]
    shared = Shared(core.loop)
    routes = [route for module in modules_of(api) for route in getattr(module, "ROUTES", ())]
    responders: dict[str, dict[str, Any]] = {}
    for route in (Route("GET", "/", 0, frozenset(), _list_versions), *routes):
        responders.setdefault(route.path, {})[route.verb] = partial(_respond, shared, route)
    for path, verbs in responders.items():
        refuse = partial(_refuse_verb, list(verbs))
        app.add_route(path, SimpleNamespace(**{f"on_{v.lower()}": verbs.get(v, refuse) for v in falcon.HTTP_METHODS}))
    app.add_error_handler(Exception, _on_error)
    app.add_error_handler(falcon.HTTPError, _on_error)
    return access.wrap(app)


class _Gate:
    """A caller's own request id is kept, so that one id runs through its logs and Roost's."""

    def __init__(self, access: Access) -> None:
        self._access = access

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        offered = request.get_header(REQUEST_ID) or ""
        request_id = offered if _REQUEST_ID_FORM.fullmatch(offered) else new_request_id()
        response.set_header(REQUEST_ID, request_id)
        request.context.version = version = _microversion(request.get_header(VERSION) or "")
        response.set_header(VERSION, f"placement 1.{version}")
        response.set_header("Vary", VERSION.lower())
        is_open = request.path == "/"
        request.context.caller = Context(request_id) if is_open else self._access.caller(request, request_id)
        if request.content_length and not request.content_type:
            raise InvalidInput("a request with a body needs Content-Type: application/json")


def _microversion(header: str) -> int:
    asked = [words[1] for part in header.lower().split(",") if (words := part.split(None, 1))[:-1] == ["placement"]]
    text = asked[-1].strip() if asked else "1.0"
    if text == "latest":
        return LATEST
    if not (match := re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})", text)):
        raise InvalidInput(f"{VERSION} must be like `placement 1.{LATEST}`, not {quoted(header)}")
    if int(match[1]) != 1 or int(match[2]) > LATEST:
        raise falcon.HTTPNotAcceptable(description=f"microversions go from 1.0 to 1.{LATEST}, so there is no {text}")
    return int(match[2])


def _list_versions(call: Call) -> Reply:
    return Reply({"versions": [{"id": "v1.0", **_RANGE, "status": "CURRENT", "links": [{"rel": "self", "href": ""}]}]})


def _respond(shared: Shared, route: Route, request: falcon.Request, response: falcon.Response, **path: str) -> None:
    call = Call(shared, request, request.context.caller, request.context.version, time.time())
    if call.version < route.since:
        raise NotFound(f"this needs the header `{VERSION}: placement 1.{route.since}`, or a later microversion")
    if route.roles and call.caller.role not in route.roles:
        roles = " or ".join(sorted(route.roles))
        raise Forbidden(f"this needs the {roles} role, and the caller has the {call.caller.role} role")
    if route.verb == "GET" and route.roles and not request.client_accepts_json:
        raise falcon.HTTPNotAcceptable(description="every answer is application/json, which Accept rules out")
    reply = route.handler(call, **path)
    response.status = reply.status
    response.set_headers(reply.headers)
    if "Location" in reply.headers:
        response.set_header("Location", request.forwarded_prefix + reply.headers["Location"])
    if reply.body is not None:
        response.content_type, response.data = falcon.MEDIA_JSON, msgspec.json.encode(reply.body)
    if call.version >= 15 and (reply.body is not None or reply.modified):
        response.set_header("Last-Modified", formatdate(reply.modified or call.now, usegmt=True))
        response.set_header("Cache-Control", "no-cache")


def _refuse_verb(allowed: list[str], request: falcon.Request, response: falcon.Response, **path: str) -> None:
    raise falcon.HTTPMethodNotAllowed(allowed, description=f"this path takes only {', '.join(allowed)}")


def _on_error(request: falcon.Request, response: falcon.Response, error: Exception, params: dict[str, Any]) -> None:
    request_id, code = response.get_header(REQUEST_ID), codes.UNDEFINED
    if isinstance(error, RoostError):
        status, detail, code = error.status, error.message, error.kwargs.get("placement_code", code)
    elif isinstance(error, falcon.HTTPError):
        response.set_headers(error.headers or {})
        status, detail = error.status_code, error.description or f"there is nothing at {quoted(request.path)}"
    else:
        LOG.error("a request failed request=%s", request_id, exc_info=error)
        status, detail = 500, f"the scheduler failed; its log has more under {request_id}"
    body = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail, "request_id": request_id}
    version = request.context.get("version")
    if version is None and status == 406:
        body |= _RANGE
    elif version and version >= 23:
        body["code"] = code
    if status in (411, 413):
        response.set_header("Connection", "close")
    response.status = status
    if request.client_accepts_json or not request.client_accepts("text/html"):
        response.content_type, response.data = falcon.MEDIA_JSON, msgspec.json.encode({"errors": [body]})
    else:
        response.content_type, response.text = falcon.MEDIA_HTML, f"<!doctype html><p>{html.escape(detail)}</p>"
