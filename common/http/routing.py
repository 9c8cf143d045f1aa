"""Routes, as both HTTP APIs declare them: each module of an API has a `ROUTES`, and handlers under `@ROUTES.on`."""

import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import falcon

from roost.common.context import Context, Role
from roost.common.errors import Forbidden
from roost.common.packages import modules_of

F = TypeVar("F", bound=Callable[..., Any])

Access = Role | frozenset[Role] | None
"""Who may call a route: a role and those above it, exactly some roles, or anyone, even without a token."""


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    role: Access
    handler: Callable[..., Any]
    status: int = 200
    since: int = 0
    """The first microversion that has the route, in an API with microversions."""

    def authorize(self, caller: Context) -> None:
        if isinstance(self.role, Role):
            caller.require(self.role)
        elif self.role and caller.role not in self.role:
            roles = " or ".join(sorted(self.role))
            raise Forbidden(f"this needs the {roles} role, and the caller has the {caller.role} role")

    @cached_property
    def body(self) -> Any:
        """The type of the handler's `body`, if it takes one."""
        return typing.get_type_hints(self.handler, include_extras=True).get("body")

    @cached_property
    def result(self) -> Any:
        return typing.get_type_hints(self.handler, include_extras=True)["return"]


class Routes(list[Route]):
    def on(self, verb: str, path: str, role: Access, status: int = 200, *, since: int = 0) -> Callable[[F], F]:
        def add(handler: F) -> F:
            self.append(Route(verb, path, role, handler, status, since))
            return handler

        return add


def routes_in(package: ModuleType) -> list[Route]:
    """The `ROUTES` of all the package's modules."""
    return [route for module in modules_of(package) for route in getattr(module, "ROUTES", ())]


def add_routes(app: falcon.App[Any, Any], routes: Iterable[Route], respond: Callable[..., None]) -> None:
    """`respond` gets the route, the request, the response, and the parameters that are named in the path."""
    by_path: dict[str, dict[str, Callable[..., None]]] = {}
    for route in routes:
        by_path.setdefault(route.path, {})[route.verb] = partial(respond, route)
    for path, verbs in by_path.items():
        refuse = partial(_refuse_verb, list(verbs))
        responders = {f"on_{verb.lower()}": verbs.get(verb, refuse) for verb in falcon.HTTP_METHODS}
        app.add_route(path, SimpleNamespace(**responders))


def _refuse_verb(allowed: list[str], request: falcon.Request, response: falcon.Response, **in_path: str) -> None:
    raise falcon.HTTPMethodNotAllowed(allowed, description=f"this path takes only {', '.join(allowed)}")
