"""The base class of weighers. A weigher gives a vector over the nodes that passed the filters; higher is better."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from roost.common.options import Options
from roost.sched.filters.metadata import smallest
from roost.sched.ledger.hosts import Hosts, HostState, Rows, Vector
from roost.sched.request import Ask

MAX_MULTIPLIER = 1e15


class Weigher(ABC):
    """A weigher's values are scaled to between 0 and 1, multiplied, and then added to the other weighers'.

    If the weigher has an option named `*_weight_multiplier` in `[filter_scheduler]`, that is its multiplier, and
    aggregate metadata of the same name overrides it.
    """

    options: ClassVar[Options] = {}
    strategy: ClassVar[str | None] = None
    """The one `[scheduler] strategy` under which the weigher is used, or None for all."""
    floor: float | None = None
    """The value that is scaled to 0; none may be lower. By default it is the least among the nodes."""
    counts_builds = False
    """The weigher counts builds in progress, so replays and capacity counts, where builds are instant, skip it."""
    idle = False
    """The weigher's options leave it nothing to do, so it is never called."""
    reads_claims = True
    """Whether placing an instance can change any node's value."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__
        own = (option.dest for option in self.options.get("filter_scheduler", ()))
        self.multiplier_key = next((key for key in own if key.endswith("_weight_multiplier")), None)
        self.multiplier: float = conf.filter_scheduler[self.multiplier_key] if self.multiplier_key else 1.0

    @abstractmethod
    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """One value for each of `rows`, or None if the weigher does not apply to the request."""

    def observe(self, hosts: Hosts, ask: Ask) -> None:  # noqa: B027
        """Called before each real decision, so that the weigher can learn. `explain` and `capacity` never call it."""

    def for_a_copy(self) -> "Weigher":
        """The weigher to use on a copy of the cache. One that keeps state about the nodes returns a copy."""
        return self

    def per_node(self, hosts: Hosts, ask: Ask) -> Callable[[HostState], float] | None:
        """If placing an instance changes only its own node's value, a function that gives one node's value.

        With it, the rest of a batch need not be weighed again.
        """
        return None

    def multipliers(self, hosts: Hosts, rows: Rows) -> Vector | float:
        if self.multiplier_key and hosts.cache.aggregates:
            by_node = smallest(hosts, self.multiplier_key, self.multiplier)
            return self.multiplier if by_node is None else by_node.take(rows)
        return self.multiplier

    def share(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """What this weigher adds to the weight of each of `rows`, in a new array."""
        multipliers = self.multipliers(hosts, rows)
        if is_zero(multipliers) or (values := self.weigh(hosts, ask, rows)) is None:
            return None
        # argmin and argmax have far less overhead than min and max.
        low = values.item(values.argmin()) if self.floor is None else self.floor
        span = values.item(values.argmax()) - low
        if not span > 0:
            return None
        if low:
            values = values - low
        return values * (multipliers / span)


def is_zero(multipliers: Vector | float) -> bool:
    return not isinstance(multipliers, np.ndarray) and not multipliers


def multiplier_option(name: str, default: float, what: str, least: float = -MAX_MULTIPLIER) -> Options:
    old = [cfg.DeprecatedOpt(name, group="DEFAULT")]
    option = cfg.FloatOpt(name, default=default, min=least, max=MAX_MULTIPLIER, deprecated_opts=old, help=what)
    return {"filter_scheduler": [option]}
