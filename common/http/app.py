"""What both HTTP APIs do for every request: request ids, tokens, bodies, and turning an error into a reply.

Each API has its own format for errors, because the scheduler's is Placement's.
"""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import falcon

from roost.common.context import new_request_id
from roost.common.errors import InvalidInput, RoostError, TooLarge, quoted

LOG = logging.getLogger(__name__)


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
    """A caller's own request id is kept if it matches this, so that its logs and Roost's share one id."""
    authenticate: Callable[[falcon.Request, falcon.Response, str], None]
    """Called before routing, with the request id as its third argument."""
    show_error: Callable[[falcon.Request, falcon.Response, ErrorReply], None]

    def new_app(self) -> falcon.App[Any, Any]:
        app: falcon.App[Any, Any] = falcon.App(middleware=[self])
        app.add_error_handler(Exception, self._on_error)
        app.add_error_handler(falcon.HTTPError, self._on_error)
        return app

    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        offered = request.get_header(self.request_id_header) or ""
        request_id = offered if re.fullmatch(self.request_id_form, offered) else new_request_id()
        response.set_header(self.request_id_header, request_id)
        self.authenticate(request, response, request_id)

    def _on_error(self, request: falcon.Request, response: falcon.Response, error: Exception, params: Any) -> None:
        request_id = response.get_header(self.request_id_header) or ""
        if isinstance(error, RoostError):
            reply = ErrorReply(error.status, error.code, error.message, error.kwargs, request_id)
        elif isinstance(error, falcon.HTTPError):
            response.set_headers(error.headers or {})
            code = "not_found" if error.status_code == 404 else InvalidInput.code
            message = error.description or f"there is nothing at {quoted(request.path)}"
            reply = ErrorReply(error.status_code, code, message, {}, request_id)
        else:
            LOG.error("a request failed request=%s", request_id, exc_info=error)
            message = f"the {self.daemon} failed; its log has more under {request_id}"
            reply = ErrorReply(RoostError.status, RoostError.code, message, {}, request_id)
        if reply.status in (411, 413):  # the body has not been read
            response.set_header("Connection", "close")
        response.status = reply.status
        self.show_error(request, response, reply)


def token_of(request: falcon.Request) -> str:
    return request.get_header("X-Auth-Token") or (request.auth or "").removeprefix("Bearer ")


def read_body(request: falcon.Request, max_bytes: int) -> bytes:
    """The whole body. An unreadable one is an error and never counts as empty, because it may set `dry_run`."""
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
