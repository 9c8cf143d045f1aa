"""What the scheduler's half of a resource plug-in must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from oslo_config import cfg

from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.options import Options
from roost.common.requests import Request
from roost.common.shape import as_text
from roost.common.shape.values import whole


class Demand(ABC):
    """Turns a request into amounts, which are reserved together with the rest of its claim."""

    options: ClassVar[Options] = {}

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        """Raise `InvalidInput` for a bad option. A reload makes a new object."""
        self.conf = conf

    @abstractmethod
    def amounts(self, request: Request) -> Mapping[str, int]:
        """What each instance needs beyond `request.resources`, by resource class.

        This runs on the scheduler's loop for every request, so it must not block. Raise `InvalidInput` for a
        malformed request.
        """


def whole_numbers(request: Request, namespace: str, limits: Mapping[str, int]) -> dict[str, int]:
    """The request's extra specs `NAMESPACE:KEY`, by key. `limits` has the known keys and their highest values."""
    numbers = {}
    for spec, value in request.extra_specs.items():
        scope, colon, key = spec.strip().partition(":")
        if scope != namespace or not colon:
            continue
        if key not in limits:
            known = [f"{namespace}:{each}" for each in limits]
            raise InvalidInput(f"unknown extra spec {quoted(spec)}{did_you_mean(spec, known)}")
        numbers[key] = whole(spec.strip(), as_text(value), most=limits[key])
    return numbers
