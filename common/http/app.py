"""What the two HTTP APIs do alike: routes, request ids, tokens, bodies, and what a failure comes to.

Each API keeps its own form of a route and of an error, because the scheduler's are Placement's.
"""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import falcon

from roost.common.context import new_request_id
from roost.common.errors import InvalidInput, RoostError, TooLarge, quoted
from roost.common.packages import modules_of

LOG = logging.getLogger(__name__)

Responder = Callable[..., None]
"""It takes the request, the response, and the parameters that are named in the path."""


class ErrorReply(NamedTuple):
    status: int
    code: str
    message: str
    data: dict[str, Any]
    request_id: str


@dataclass(frozen=True)
class HttpApi:
    daemon: str
    request_id_header: str
    request_id_form: str
    """A caller's own request id is kept if it matches this, so that one id runs through its logs and Roost's."""
    admit: Callable[[falcon.Request, falcon.Response, str], None]
    """It gets the request id too, and runs before a route is looked for."""
    show_failure: Callable[[falcon.Request, falcon.Response, ErrorReply], None]

    def serving(self, routes: Iterable[tuple[str, str, Responder]]) -> falcon.App[Any, Any]:
        """Each route is a verb, a path and its responder."""
        app: falcon.App[Any, Any] = falcon.App(middleware=[self])
        by_path: dict[str, dict[str, Responder]] = {}
        for verb, path, responder in routes:
            by_path.setdefault(path, {})[verb] = responder
        for path, verbs in by_path.items():
            refuse = partial(_refuse_verb, list(verbs))
            responders = {f"on_{verb.lower()}": verbs.get(verb, refuse) for verb in falcon.HTTP_METHODS}
            app.add_route(path, SimpleNamespace(**responders))
        app.add_error_handler(Exception, self._on_error)
        app.add_error_handler(falcon.HTTPError, self._on_error)
        return app

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        offered = request.get_header(self.request_id_header) or ""
        request_id = offered if re.fullmatch(self.request_id_form, offered) else new_request_id()
        response.set_header(self.request_id_header, request_id)
        self.admit(request, response, request_id)

    def _on_error(self, request: falcon.Request, response: falcon.Response, error: Exception, params: Any) -> None:
        request_id = response.get_header(self.request_id_header) or ""
        if isinstance(error, RoostError):
            failure = ErrorReply(error.status, error.code, error.message, error.kwargs, request_id)
        elif isinstance(error, falcon.HTTPError):
            response.set_headers(error.headers or {})
            code = "not_found" if error.status_code == 404 else InvalidInput.code
            message = error.description or f"there is nothing at {quoted(request.path)}"
            failure = ErrorReply(error.status_code, code, message, {}, request_id)
        else:
            LOG.error("a request failed request=%s", request_id, exc_info=error)
            message = f"the {self.daemon} failed; its log has more under {request_id}"
            failure = ErrorReply(RoostError.status, RoostError.code, message, {}, request_id)
        if failure.status in (411, 413):  # the body has not been read
            response.set_header("Connection", "close")
        response.status = failure.status
        self.show_failure(request, response, failure)


def routes_in(package: ModuleType) -> list[Any]:
    """The `ROUTES` of all its modules."""
    return [route for module in modules_of(package) for route in getattr(module, "ROUTES", ())]


def token_of(request: falcon.Request) -> str:
    return request.get_header("X-Auth-Token") or (request.auth or "").removeprefix("Bearer ")


def read_body(request: falcon.Request, max_bytes: int) -> bytes:
    """Empty only if the caller sent none, since a body that is missed could be the one that says `dry_run`."""
    length = request.content_length or 0
    if length > max_bytes:
        raise TooLarge(f"the body is over the limit of {max_bytes} bytes")
    if request.get_header("Transfer-Encoding"):
        raise falcon.HTTPLengthRequired(description="send the body with a Content-Length, and not in chunks")
    try:
        body = request.bounded_stream.read()
    except (OSError, ValueError):
        body = b""
    if len(body) < length:
        raise InvalidInput("the body did not arrive whole")
    return body.removeprefix(b"\xef\xbb\xbf")


def _refuse_verb(allowed: list[str], request: falcon.Request, response: falcon.Response, **in_path: str) -> None:
    raise falcon.HTTPMethodNotAllowed(allowed, description=f"this path takes only {', '.join(allowed)}")
