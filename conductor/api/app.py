"""The WSGI application: the routes of every module in this package, behind tokens, and the fleet page."""

from functools import partial
from typing import Any

import falcon
import msgspec

from roost.common.http.access import Access
from roost.common.http.app import ErrorReply, HttpApi
from roost.common.http.routing import Route, add_routes, routes_in
from roost.conductor import api
from roost.conductor.api.openapi import document
from roost.conductor.api.parsing import respond
from roost.conductor.core import Conductor
from roost.conductor.web import add_page


def all_routes() -> list[Route]:
    return routes_in(api)


def create_app(conductor: Conductor, access: Access) -> falcon.App[Any, Any]:
    authenticate = partial(_authenticate, access)
    app = HttpApi("conductor", "X-Request-Id", r"req-[0-9a-zA-Z-]{1,60}", authenticate, _show_error).new_app()
    add_routes(app, all_routes(), partial(respond, conductor))
    add_routes(app, [Route("GET", "/openapi.json", None, document)], _describe)
    add_page(app)
    return app


def _authenticate(access: Access, request: falcon.Request, response: falcon.Response, request_id: str) -> None:
    if request.path.startswith("/v1/"):
        # An answer may hold secrets, and a cache does not know that X-Auth-Token makes it private.
        response.cache_control = ["no-store"]
        request.context.caller = access.caller(request, request_id)


def _describe(route: Route, request: falcon.Request, response: falcon.Response) -> None:
    response.data = msgspec.json.encode(route.handler(all_routes()))


def _show_error(request: falcon.Request, response: falcon.Response, reply: ErrorReply) -> None:
    response.data = msgspec.json.encode({"error": {**reply.data, "code": reply.code, "message": reply.message}})
