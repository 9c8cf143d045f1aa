"""The WSGI application: the routes of every module in this package, behind tokens, and the fleet page."""

from functools import partial
from typing import Any

import falcon
import msgspec

from roost.common.http.app import ErrorReply, HttpApi, routes_in, token_of
from roost.conductor import api
from roost.conductor.actions.conductor import Conductor
from roost.conductor.api.openapi import document
from roost.conductor.api.parsing import Route
from roost.conductor.web import add_page


def all_routes() -> list[Route]:
    return routes_in(api)


def create_app(conductor: Conductor) -> falcon.App[Any, Any]:
    routes = [(route.verb, route.path, partial(route.respond, conductor)) for route in all_routes()]
    front = HttpApi("conductor", "X-Request-Id", r"req-[0-9a-zA-Z-]{1,60}", partial(_admit, conductor), _show_failure)
    app = front.serving([*routes, ("GET", "/openapi.json", _describe)])
    add_page(app)
    return app


def _admit(conductor: Conductor, request: falcon.Request, response: falcon.Response, request_id: str) -> None:
    if request.path.startswith("/v1/"):
        request.context.caller = conductor.tokens.authenticate(token_of(request), request_id)


def _describe(request: falcon.Request, response: falcon.Response) -> None:
    response.data = msgspec.json.encode(document(all_routes()))


def _show_failure(request: falcon.Request, response: falcon.Response, failure: ErrorReply) -> None:
    response.data = msgspec.json.encode({"error": {**failure.data, "code": failure.code, "message": failure.message}})
