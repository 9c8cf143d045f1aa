"""The RPC layer, independent of the transport. Methods are typed, and messages are plain JSON."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec
from msgspec.structs import asdict, replace

from roost.common import wire
from roost.common.context import Context, Role, new_request_id
from roost.common.errors import InvalidInput, RoostError, Unavailable, quoted
from roost.common.logs import Outage, event

LOG = logging.getLogger(__name__)

EXCHANGE = "roost"
SCHEDULER = "roost-scheduler"
REPORTS = "roost-scheduler-reports"
"""On RabbitMQ, casts to any scheduler have this queue, so that they never wait ahead of calls."""
CONDUCTOR = "roost-conductor"
AGENT = "roost-agent"
VERSION = "1.1"
"""What servers offer."""
SENT_VERSION = "1.0"
"""What messages ask for, so that agents of every release take them. One that lacks a method says so."""

Plain = Mapping[str, Any]


class Method(NamedTuple):
    """An RPC method, as declared in `roost.common.clients`."""

    role: Role
    """The lowest role that may call the method."""
    arguments: type[msgspec.Struct]


class Endpoint:
    """Serves declared methods: it parses the arguments, checks the role, and raises nothing but `RoostError`.

    Exactly one of `handlers` must have a method of each declared name. It gets the `Context`, then the arguments.
    """

    def __init__(self, methods: Mapping[str, Method], *handlers: object) -> None:
        self._methods = methods
        self._handlers: dict[str, Callable[..., Any]] = {}
        for name in methods:
            found = [getattr(each, name) for each in handlers if hasattr(each, name)]
            if len(found) != 1:
                raise TypeError(f"the RPC method {name} needs one handler, and has {len(found)}")
            self._handlers[name] = found[0]

    @property
    def names(self) -> list[str]:
        return sorted(self._methods)

    def arguments_of(self, name: str) -> type[msgspec.Struct]:
        return self._methods[name].arguments

    def handler_of(self, name: str) -> Callable[..., Any]:
        return self._handlers[name]

    def dispatch(
        self, name: str, context: Plain, arguments: Plain, encode: Callable[[object], Any] = wire.plain
    ) -> Any:
        if name not in self._methods:
            raise InvalidInput(f"there is no RPC method {quoted(name)}")
        caller = wire.parse(context, Context, "the context")
        if not caller.request_id:
            caller = replace(caller, request_id=new_request_id())
        try:
            parsed = wire.parse(arguments, self.arguments_of(name), name)
        except InvalidInput as error:  # logged, because the sender of a cast never sees the error
            event(LOG, "refused a message", logging.WARNING, request=caller.request_id, cause=error.message)
            raise
        caller.require(self._methods[name].role)
        try:
            return encode(self.handler_of(name)(caller, **asdict(parsed)))
        except RoostError:
            raise
        except Exception:
            LOG.exception("%s failed request=%s", name, caller.request_id)
            raise RoostError(f"{name} failed unexpectedly; the log has more under {caller.request_id}") from None


class Server(Protocol):
    def stop(self) -> None:
        """Stop accepting messages, and wait for the handlers in progress."""


class Bus(Protocol):
    """Calls and casts end in bounded time, with `Unavailable` if the outcome is unknown."""

    outage: Outage
    """The broker's, as this bus sees it."""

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
        self.outage = Outage(LOG, "the broker")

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
