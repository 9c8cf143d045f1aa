"""Routes as typed functions. A route's signature is all that says how its input is parsed.

A handler takes the `Conductor` and the caller's `Context`. A parameter named `body` is the JSON body, those
named in the path come from it, and the rest come from the query string.
"""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import falcon
import msgspec

from roost.common import wire
from roost.common.context import Context, Role
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.http.app import read_body
from roost.conductor.actions.conductor import Conductor

F = TypeVar("F", bound=Callable[..., Any])

MAX_BODY_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    role: Role
    """The least role that may call it."""
    status: int
    handler: Callable[..., Any]
    parameters: type[msgspec.Struct]
    body: Any
    result: Any

    def respond(self, conductor: Conductor, request: falcon.Request, response: falcon.Response, **in_path: str) -> None:
        context: Context = request.context.caller
        context.require(self.role)
        given = {**request.params, **in_path}
        _refuse_unknown(given, self.parameters, "parameter")
        try:
            arguments = msgspec.structs.asdict(msgspec.convert(given, self.parameters, strict=False))
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InvalidInput(f"the URL: {wire.plainly(str(error))}") from None
        if self.body is not None:
            arguments["body"] = _parse_body(request, self.body)
        elif self.verb != "GET":
            _parse_body(request, wire.Value)  # no field is known, and one such as `dry_run` must not go unheeded
        result = self.handler(conductor, context, **arguments)
        response.status = self.status
        if result is not None:
            response.data = msgspec.json.encode(result)


class Routes(list[Route]):
    def on(self, verb: str, path: str, role: Role, status: int = 200) -> Callable[[F], F]:
        def add(handler: F) -> F:
            hints = typing.get_type_hints(handler, include_extras=True)
            fields = [
                (p.name, hints[p.name], msgspec.NODEFAULT if p.default is p.empty else p.default)
                for p in list(inspect.signature(handler).parameters.values())[2:]
                if p.name != "body"
            ]
            parameters = msgspec.defstruct(handler.__name__, fields, kw_only=True)
            self.append(Route(verb, path, role, status, handler, parameters, hints.get("body"), hints["return"]))
            return handler

        return add


def _parse_body(request: falcon.Request, kind: Any) -> Any:
    text = read_body(request, MAX_BODY_BYTES) or b"{}"
    _refuse_unknown(wire.decode(text, dict[str, msgspec.Raw], "the body"), kind, "field")
    return wire.decode(text, kind, "the body")


def _refuse_unknown(given: dict[str, Any], kind: Any, what: str) -> None:
    for name in given:
        if name not in kind.__struct_fields__:
            raise InvalidInput(f"unknown {what} {quoted(name)}{did_you_mean(name, kind.__struct_fields__)}")
