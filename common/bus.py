"""RPC as Roost sees it, whatever carries it: typed methods on one side, plain JSON in between."""

import inspect
import logging
import typing
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from roost.common import wire
from roost.common.context import Context, new_request_id
from roost.common.errors import InvalidInput, RoostError, Unavailable, quoted
from roost.common.logs import event

LOG = logging.getLogger(__name__)

EXCHANGE = "roost"
SCHEDULER = "roost-scheduler"
CONDUCTOR = "roost-conductor"
AGENT = "roost-agent"
VERSION = "1.0"

F = TypeVar("F", bound=Callable[..., Any])
Plain = Mapping[str, Any]


def method(function: F) -> F:
    """Marks a method as callable by RPC. It takes a `Context`, then typed arguments by name."""
    function.is_rpc_method = True  # type: ignore[attr-defined]
    return function


class Endpoint:
    """The RPC methods of some objects. It parses arguments, and raises nothing but `RoostError`."""

    def __init__(self, *targets: object) -> None:
        self._methods: dict[str, tuple[Callable[..., Any], type[msgspec.Struct]]] = {}
        for target in targets:
            for name, function in inspect.getmembers(type(target), lambda m: hasattr(m, "is_rpc_method")):
                self._methods[name] = getattr(target, name), _arguments_of(function)

    @property
    def names(self) -> list[str]:
        return sorted(self._methods)

    def arguments_of(self, name: str) -> type[msgspec.Struct]:
        return self._methods[name][1]

    def dispatch(self, name: str, context: Plain, arguments: Plain) -> Any:
        if name not in self._methods:
            raise InvalidInput(f"there is no RPC method {quoted(name)}")
        function, signature = self._methods[name]
        caller = wire.parse(context, Context, "the context")
        if not caller.request_id:
            caller = replace(caller, request_id=new_request_id())
        try:
            parsed = wire.parse(arguments, signature, name)
        except InvalidInput as error:  # the sender of a cast never learns of it
            event(LOG, "refused a message", logging.WARNING, request=caller.request_id, cause=error.message)
            raise
        try:
            return wire.plain(function(caller, **asdict(parsed)))
        except RoostError:
            raise
        except Exception:
            LOG.exception("%s failed request=%s", name, caller.request_id)
            raise RoostError(f"{name} failed unexpectedly; the log has more under {caller.request_id}") from None


class Server(Protocol):
    def stop(self) -> None:
        """Take no more messages, and wait for those in hand."""


class Bus(Protocol):
    """Calls and casts end in bounded time, with `Unavailable` if the outcome is unknown."""

    def serve(self, topic: str, server: str, endpoint: Endpoint) -> Server: ...

    def call(
        self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain, timeout_s: float
    ) -> Any: ...

    def cast(self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain) -> None: ...

    def check(self) -> None:
        """Raise `Unavailable` if messages are known not to get through."""

    def close(self) -> None: ...


class LocalBus:
    """A bus inside one process. The handler runs at once, on the caller's thread."""

    def __init__(self) -> None:
        self._endpoints: dict[str, dict[str, Endpoint]] = {}

    def serve(self, topic: str, server: str, endpoint: Endpoint) -> Server:
        servers = self._endpoints.setdefault(topic, {})
        servers[server] = endpoint
        return _LocalServer(servers, server)

    def endpoints(self, topic: str) -> list[Endpoint]:
        return list(self._endpoints.get(topic, {}).values())

    def call(
        self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain, timeout_s: float
    ) -> Any:
        servers = dict(self._endpoints.get(topic, {}))
        endpoint = servers.get(server) if server else next(iter(servers.values()), None)
        if endpoint is None:
            raise Unavailable(f"{describe(topic, server)} is not running")
        return endpoint.dispatch(name, context, arguments)

    def cast(self, topic: str, server: str | None, name: str, context: Plain, arguments: Plain) -> None:
        self.call(topic, server, name, context, arguments, 0)

    def check(self) -> None:
        """Direct calls always get through."""

    def close(self) -> None:
        self._endpoints.clear()


class _LocalServer:
    def __init__(self, servers: dict[str, Endpoint], name: str) -> None:
        self._servers = servers
        self._name = name

    def stop(self) -> None:
        self._servers.pop(self._name, None)


def describe(topic: str, server: str | None) -> str:
    return f"{topic} on {server}" if server else topic


def _arguments_of(function: Callable[..., Any]) -> type[msgspec.Struct]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields = [
        (p.name, hints[p.name], msgspec.NODEFAULT if p.default is p.empty else p.default)
        for p in list(inspect.signature(function).parameters.values())[2:]
    ]
    return msgspec.defstruct(function.__name__, fields, kw_only=True)
