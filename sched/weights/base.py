"""What a weigher is: a vector over the nodes that passed the filters, in which more is better."""

from abc import ABC, abstractmethod
from typing import ClassVar

from oslo_config import cfg

from roost.common.options import Options
from roost.sched.filters.metadata import smallest
from roost.sched.ledger.hosts import Hosts, Rows, Vector
from roost.sched.request import Ask

MAX_MULTIPLIER = 1e15


class Weigher(ABC):
    """Its values are scaled to lie between 0 and 1, then multiplied, then added to the other weighers'.

    If it has an option named `*_weight_multiplier` in `[filter_scheduler]`, that is its multiplier, and
    aggregate metadata of the same name overrides it.
    """

    options: ClassVar[Options] = {}
    strategy: ClassVar[str | None] = None
    """The one `[scheduler] strategy` under which it counts, if not under all."""
    floor: float | None = None
    """The value that is scaled to 0; none may be lower. By default it is the least among the nodes."""
    counts_builds = False
    """It looks at builds in progress, so it has no place where they are taken to be instant."""
    idle = False
    """Its options leave it nothing to do, so it is never asked."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__
        own = (option.dest for option in self.options.get("filter_scheduler", ()))
        self.multiplier_key = next((key for key in own if key.endswith("_weight_multiplier")), None)
        self.multiplier: float = conf.filter_scheduler[self.multiplier_key] if self.multiplier_key else 1.0

    @abstractmethod
    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """One value for each of `rows`, or None if the request does not concern it."""

    def observe(self, hosts: Hosts, ask: Ask) -> None:  # noqa: B027
        """Told of each real request before it is decided, so that it can learn. A trial never comes here."""

    def share(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """What it adds to the weight of each of `rows`, in a new array."""
        by_node = None
        if self.multiplier_key and hosts.cache.aggregates:
            by_node = smallest(hosts, self.multiplier_key, self.multiplier)
        if (by_node is None and not self.multiplier) or (values := self.weigh(hosts, ask, rows)) is None:
            return None
        # argmin and argmax have far less overhead than min and max.
        low = values.item(values.argmin()) if self.floor is None else self.floor
        span = values.item(values.argmax()) - low
        if not span > 0:
            return None
        if low:
            values = values - low
        return values * (self.multiplier / span if by_node is None else by_node.take(rows) / span)


def multiplier_option(name: str, default: float, what: str, least: float = -MAX_MULTIPLIER) -> Options:
    old = [cfg.DeprecatedOpt(name, group="DEFAULT")]
    option = cfg.FloatOpt(name, default=default, min=least, max=MAX_MULTIPLIER, deprecated_opts=old, help=what)
    return {"filter_scheduler": [option]}
