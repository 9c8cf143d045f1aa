"""What a weigher is: a vector over the nodes that passed the filters, in which more is better."""

from abc import ABC, abstractmethod
from typing import ClassVar

from oslo_config import cfg

from roost.common.options import Options
from roost.sched.ask import Ask
from roost.sched.hosts import Hosts, Rows, Vector


class Weigher(ABC):
    """Its values are scaled to lie between 0 and 1, then multiplied, then added to the other weighers'."""

    options: ClassVar[Options] = {}
    strategy: ClassVar[str | None] = None
    """The one `[scheduler] strategy` under which it counts, if not under all."""
    floor: ClassVar[float | None] = None
    """The value that is scaled to 0. By default it is the least among the nodes."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.name = type(self).__name__
        self.multiplier = 1.0

    @abstractmethod
    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """One value for each of `rows`, or None if the request does not concern it."""

    def observe(self, hosts: Hosts, ask: Ask) -> None:  # noqa: B027
        """Told of each real request before it is decided, so that it can learn. A trial never comes here."""

    def share(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        """What it adds to the weight of each of `rows`."""
        if not self.multiplier or (values := self.weigh(hosts, ask, rows)) is None:
            return None
        low = float(values.min()) if self.floor is None else self.floor
        span = float(values.max()) - low
        if not span > 0:
            return None
        return (values - low if low else values) * (self.multiplier / span)


def multiplier_option(name: str, default: float, what: str) -> Options:
    old = [cfg.DeprecatedOpt(name, group="DEFAULT")]
    return {"filter_scheduler": [cfg.FloatOpt(name, default=default, deprecated_opts=old, help=what)]}
