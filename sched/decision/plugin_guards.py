"""Wraps plug-in filters and weighers, so that a fault fails only the current request, and names the plug-in."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from roost.common.errors import InvalidInput, PluginFailed, quoted
from roost.common.plugins import FAULTS, cause_of
from roost.sched.filters.base import Filter, Rule
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Rows, Vector
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher

T = TypeVar("T")

_MANY = 1e15


class GuardedFilter(Filter):
    def __init__(self, name: str, plugin: Filter) -> None:
        self.name, self._plugin = name, plugin
        self.idle, self.counts_builds = plugin.idle, plugin.counts_builds

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        with _blaming(self.name):
            return [self._checked(rule, hosts.size) for rule in self._plugin.rules(hosts, ask, _read_only(alive))]

    def _checked(self, rule: Rule, size: int) -> Rule:
        def why(host: HostState) -> str:
            with _blaming(self.name):
                return str(rule.why(host))

        def later(compute: Callable[[], Any], check: Callable[[Any, int], T]) -> Callable[[], T]:
            def call() -> T:
                with _blaming(self.name):
                    return check(np.broadcast_to(compute(), size), size)

            return call

        ever = later(rule.ever, _mask) if rule.ever else None
        shortfall = later(rule.shortfall, _vector) if rule.shortfall else None
        room = later(rule.room, _counts) if rule.room else None
        return Rule(str(rule.name), _mask(rule.passes, size), why, ever, shortfall, room)


class GuardedWeigher(Weigher):
    def __init__(self, name: str, plugin: Weigher) -> None:
        self.name, self._plugin = name, plugin
        self.idle, self.counts_builds = plugin.idle, plugin.counts_builds
        self.multiplier_key, self.multiplier = plugin.multiplier_key, float(plugin.multiplier)
        self.floor = plugin.floor

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        with _blaming(self.name):
            if (values := self._plugin.weigh(hosts, ask, _read_only(rows))) is None:
                return None
            checked = _vector(values, len(rows))
            return checked if self.floor is None else np.maximum(checked, self.floor)

    def observe(self, hosts: Hosts, ask: Ask) -> None:
        with _blaming(self.name):
            self._plugin.observe(hosts, ask)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"{name}: {error.message}") from error
    except FAULTS as error:
        raise failure_of(name, error) from error


def failure_of(name: str, error: BaseException) -> PluginFailed:
    return PluginFailed(f"{name} failed: {cause_of(error)}", plugin=name)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _mask(values: Any, size: int) -> Mask:
    mask = np.asarray(values)
    if mask.dtype != np.bool_ or mask.shape != (size,):
        raise ValueError(f"a mask must be {size} booleans, one for each row, not {mask.dtype} of shape {mask.shape}")
    return mask


def _vector(values: Any, size: int) -> Vector:
    vector = np.asarray(values, np.float64)
    if vector.shape != (size,):
        raise ValueError(f"expected {size} numbers, one for each row, not the shape {vector.shape}")
    if not (sound := np.abs(vector) < 1e300).all():
        raise ValueError(f"expected finite numbers, not {quoted(float(vector[sound.argmin()]))}")
    return vector


def _counts(values: Any, size: int) -> Vector:
    return _vector(np.minimum(values, _MANY), size)
