"""Calls a route's handler. The handler's signature alone decides how the request is parsed.

A handler takes the `Conductor` and the caller's `Context`. A parameter named `body` is the JSON body, those
named in the path come from it, and the rest come from the query string. A handler that returns an iterator answers
with a list.
"""

import functools
import itertools
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import falcon
import msgspec

from roost.common import wire
from roost.common.context import Context
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.http.app import read_body
from roost.common.http.routing import Route
from roost.conductor.core import Conductor

MAX_BODY_BYTES = 1024 * 1024
LARGE_BODY_BYTES = 32 * 1024
"""Checking a body and passing it on keeps the processor busy, so a project's larger ones go one at a time."""
PIECE_BYTES = 2 * 1024 * 1024


def respond(
    conductor: Conductor, route: Route, request: falcon.Request, response: falcon.Response, **in_path: str
) -> None:
    context: Context = request.context.caller
    route.authorize(context)
    given, parameters = {**request.params, **in_path}, url_parameters(route)
    _refuse_unknown(given, parameters, "parameter")
    try:
        arguments = msgspec.structs.asdict(msgspec.convert(given, parameters, strict=False))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"the URL: {wire.reword_validation_error(str(error))}") from None
    text = read_body(request, MAX_BODY_BYTES) if route.verb != "GET" else b""
    alone = conductor.large_bodies.turn(context.project) if len(text) > LARGE_BODY_BYTES else nullcontext()
    with conductor.gate.turn(context.project), alone:
        if route.body is not None:
            arguments["body"] = _parse_body(text, route.body)
        elif text:
            _parse_body(text, wire.Value)  # it has no fields, so a stray `dry_run` is refused and not ignored
        result = route.handler(conductor, context, **arguments)
        response.status = route.status
        if isinstance(result, Iterator):
            _write_list(response, result)
        elif result is not None:
            response.data = msgspec.json.encode(result)


@functools.cache
def url_parameters(route: Route) -> type[msgspec.Struct]:
    return wire.struct_of_parameters(route.handler, without=("conductor", "context", "body"))


def _write_list(response: falcon.Response, items: Iterator[object]) -> None:
    """A list that is longer than one piece is streamed, so that it is never in memory whole."""
    pieces = _pieces_of(items)
    first = next(pieces)
    if first.endswith(b"]"):
        response.data = first
    else:
        response.stream = itertools.chain([first], pieces)


def _pieces_of(items: Iterator[object]) -> Iterator[bytes]:
    """A JSON array. Each piece but the last ends with a comma."""
    piece, encoder = bytearray(b"["), msgspec.json.Encoder()
    for index, item in enumerate(items):
        if index:
            piece += b","
        if len(piece) >= PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
        encoder.encode_into(item, piece, -1)
    yield bytes(piece + b"]")


def _parse_body(text: bytes, kind: Any) -> Any:
    text = text or b"{}"
    _refuse_unknown(wire.decode(text, dict[str, msgspec.Raw], "the body"), kind, "field")
    return wire.decode(text, kind, "the body")


def _refuse_unknown(given: dict[str, Any], kind: Any, what: str) -> None:
    for name in given:
        if name not in kind.__struct_fields__:
            raise InvalidInput(f"unknown {what} {quoted(name)}{did_you_mean(name, kind.__struct_fields__)}")
