"""Turns the declaration of an RPC method into the client's method, and into what an `Endpoint` needs to serve it.

A declaration is a signature and a docstring, with no body. Its annotations carry the limits on each argument.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from roost.common import bus, wire
from roost.common.context import Context, Role
from roost.common.requests import MAX_INSTANCES
from roost.common.wire import Uuid

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

PAGE = 1000
"""The most items in one answer to a listing."""
Limit = Annotated[int, Meta(ge=1, le=PAGE)]
IdList = Annotated[Sequence[Uuid], Meta(max_length=MAX_INSTANCES)]


class Client:
    topic: ClassVar[str]
    methods: ClassVar[dict[str, bus.Method]] = {}
    """The declared methods, by name."""

    def __init_subclass__(cls) -> None:
        declared = {name: each.rpc_method for name, each in vars(cls).items() if hasattr(each, "rpc_method")}
        cls.methods = cls.methods | declared

    def __init__(self, via: bus.Bus, timeout_s: float = 60.0, server: str | None = None) -> None:
        self._bus = via
        self._timeout_s = timeout_s
        self._server = server

    def call(self, context: Context, name: str, result: type[T], /, **arguments: Any) -> T:
        """Call any method by name, and parse its answer as `result`."""
        sent = wire.plain(replace(context, timeout_s=self._timeout_s))
        answer = self._bus.call(self.topic, self._server, name, sent, wire.plain(arguments), self._timeout_s)
        return wire.parse(answer, result, f"the answer to {name}")

    def cast(self, name: str, /, **arguments: Any) -> None:
        self._bus.cast(self.topic, self._server, name, {}, wire.plain(arguments))


def rpc_call(role: Role) -> Callable[[F], F]:
    """Declare a method that takes a `Context` and waits for an answer. `role` is the lowest that may call it."""
    return functools.partial(_declare, role, is_cast=False)


def rpc_cast(role: Role) -> Callable[[F], F]:
    """Declare a method that takes no `Context` and waits for nothing."""
    return functools.partial(_declare, role, is_cast=True)


def _declare(role: Role, declaration: F, *, is_cast: bool) -> F:
    name, signature = declaration.__name__, inspect.signature(declaration)
    result = typing.get_type_hints(declaration)["return"]

    @functools.wraps(declaration)
    def send(*positional: Any, **named: Any) -> Any:
        arguments = signature.bind(*positional, **named).arguments
        client: Client = arguments.pop("self")
        if is_cast:
            return client.cast(name, **arguments)
        return client.call(arguments.pop("context"), name, result, **arguments)

    method = bus.Method(role, wire.struct_of_parameters(declaration, without=("self", "context")))
    send.rpc_method = method  # type: ignore[attr-defined]
    return typing.cast(F, send)
