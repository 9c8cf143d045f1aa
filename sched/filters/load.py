"""Limits on how busy a node may be, and the metrics that it must report."""

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from oslo_config import cfg

from roost.common.errors import InvalidInput, quoted
from roost.common.options import Options
from roost.common.shape.values import number_in
from roost.sched.filters.attributes import builds_on, instances_on
from roost.sched.filters.base import Filter, Rule, always, unlimited
from roost.sched.filters.metadata import smallest
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask, Vector
from roost.sched.request import Ask

METRICS_SETTING = cfg.ListOpt(
    "weight_setting",
    default=[],
    help="The metrics to weigh, each with its ratio, such as cpu.percent=-1.0. MetricsFilter requires them all.",
)


def instance_counts(hosts: Hosts) -> Vector:
    return hosts.column("instances", instances_on, follows=Follows.CLAIMS)


def build_counts(hosts: Hosts) -> Vector:
    return hosts.column("builds", builds_on, follows=Follows.CLAIMS)


def parse_ratios(items: Iterable[str], option: str) -> dict[str, float]:
    ratios: dict[str, float] = {}
    for item in items:
        name, _, text = map(str.strip, item.partition("="))
        if not name or (ratio := number_in(text)) is None:
            raise InvalidInput(f"{option} must be a list of NAME=NUMBER, but has {quoted(item)}")
        ratios[name] = ratios.get(name, 0) + ratio
    return ratios


def _limit_option(name: str, default: int, least: int, what: str) -> Options:
    old = [cfg.DeprecatedOpt(name, group="DEFAULT")]
    return {"filter_scheduler": [cfg.IntOpt(name, default=default, min=least, deprecated_opts=old, help=what)]}


class _Limit(Filter):
    """A per-node limit, set by the filter's one option. With `by_aggregate`, metadata of that name overrides it."""

    things: ClassVar[str]
    counts: ClassVar[Callable[[Hosts], Vector]]
    by_aggregate: ClassVar[bool] = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._key = self.options["filter_scheduler"][0].dest
        self._limit: int = conf.filter_scheduler[self._key]

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        counts = type(self).counts(hosts)
        by_node = smallest(hosts, self._key, self._limit) if self.by_aggregate else None
        limit = self._limit if by_node is None else by_node

        def why(host: HostState) -> str:
            return f"has reached {self._key}, with {counts[host.row]:.0f} {self.things}"

        room = unlimited if self.counts_builds else lambda: np.ceil(limit - counts)
        return [Rule(self._key, counts < limit, why, lambda: limit > 0, room=room)]


class NumInstancesFilter(_Limit):
    things = "instances"
    counts = instance_counts
    options = _limit_option("max_instances_per_host", 50, 1, "The most instances on a node, with NumInstancesFilter.")


class AggregateNumInstancesFilter(NumInstancesFilter):
    by_aggregate = True


class IoOpsFilter(_Limit):
    things = "builds and moves in progress"
    counts = build_counts
    counts_builds = True
    options = _limit_option(
        "max_io_ops_per_host", 8, 0, "The most builds and moves at once on a node, with IoOpsFilter."
    )


class AggregateIoOpsFilter(IoOpsFilter):
    by_aggregate = True


class MetricsFilter(Filter):
    options: ClassVar[Options] = {"metrics": [METRICS_SETTING]}

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._names = frozenset(parse_ratios(conf.metrics.weight_setting, "[metrics] weight_setting"))
        self.idle = not self._names

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        passes = hosts.where(("reports", self._names), lambda host: not self._missing(host), Follows.HEARTBEAT)
        return [
            Rule(
                "metrics",
                passes,
                lambda host: f"does not report {', '.join(self._missing(host))}",
                always,
                room=unlimited,
            )
        ]

    def _missing(self, host: HostState) -> list[str]:
        return sorted(self._names.difference(host.heartbeat.metrics if host.heartbeat else ()))
