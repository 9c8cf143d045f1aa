"""The WSGI application: microversions, access, errors, and the routes of every module in this package."""

import html
import re
import time
from email.utils import formatdate
from functools import partial
from http import HTTPStatus

import falcon
import msgspec

from roost.common.context import Context
from roost.common.errors import InvalidInput, NotFound, quoted
from roost.common.http.access import Access
from roost.common.http.app import ErrorReply, HttpApi
from roost.common.http.health import Application
from roost.common.http.routing import Route, add_routes, routes_in
from roost.sched import api
from roost.sched.api import codes
from roost.sched.api.call import LATEST, Call, Reply, Shared
from roost.sched.loop.scheduler import Scheduler

VERSION = "OpenStack-API-Version"
_RANGE = {"min_version": "1.0", "max_version": f"1.{LATEST}"}


def create_app(scheduler: Scheduler, access: Access) -> Application:
    authenticate = partial(_authenticate, access)
    app = HttpApi("scheduler", "X-OpenStack-Request-Id", r"req-[0-9a-f-]{36}", authenticate, _show_error).new_app()
    add_routes(app, [Route("GET", "/", None, _list_versions), *routes_in(api)], partial(_respond, Shared(scheduler)))
    app.resp_options.default_media_type = None  # type: ignore[assignment]
    return access.wrap(app)


def _authenticate(access: Access, request: falcon.Request, response: falcon.Response, request_id: str) -> None:
    request.context.version = version = _microversion(request.get_header(VERSION) or "")
    response.set_header(VERSION, f"placement 1.{version}")
    response.set_header("Vary", VERSION.lower())
    request.context.caller = Context(request_id) if request.path == "/" else access.caller(request, request_id)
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
    route.authorize(call.caller)
    if route.verb == "GET" and route.role and not request.client_accepts_json:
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


def _show_error(request: falcon.Request, response: falcon.Response, failure: ErrorReply) -> None:
    status, detail = failure.status, failure.message
    body = {"status": status, "title": HTTPStatus(status).phrase, "detail": detail, "request_id": failure.request_id}
    version = request.context.get("version")
    if version is None and status == 406:
        body |= _RANGE
    elif version and version >= 23:
        body["code"] = failure.data.get("placement_code", codes.UNDEFINED)
    if request.client_accepts_json or not request.client_accepts("text/html"):
        response.content_type, response.data = falcon.MEDIA_JSON, msgspec.json.encode({"errors": [body]})
    else:
        response.content_type, response.text = falcon.MEDIA_HTML, f"<!doctype html><p>{html.escape(detail)}</p>"
