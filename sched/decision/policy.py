"""The filters and weighers in force, built once from the configuration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from oslo_config import cfg

from roost.common import config
from roost.common.options import Options
from roost.common.requests import Request
from roost.common.shape import Shape
from roost.sched.decision import loading, shapes
from roost.sched.decision.plugin_guards import GuardedFilter, GuardedWeigher
from roost.sched.filters.base import Filter
from roost.sched.filters.in_service import InService
from roost.sched.ledger.hosts import Hosts, Mask, served_by_agents
from roost.sched.resources import demands
from roost.sched.weights.base import Weigher

OPTIONS: list[Options] = [
    {
        "scheduler": [
            cfg.StrOpt(
                "strategy",
                default="spread",
                choices=["spread", "pack"],
                help="spread prefers the emptiest node. pack keeps the most room for the shapes in demand.",
            ),
            cfg.IntOpt(
                "reservation_intervals",
                default=5,
                min=2,
                help="How many of a node's report intervals may pass before an unclaimed reservation lapses.",
            ),
        ],
        "queue": [
            cfg.StrOpt(
                "order",
                default="fair",
                choices=["fair", "arrival"],
                help="Among waiting requests of one priority, fair puts first the project with the smallest recent "
                "share of the fleet, and arrival the oldest request.",
            ),
            cfg.FloatOpt(
                "share_half_life",
                default=86400.0,
                min=1,
                help="Seconds after which a project's past use counts half as much towards its share.",
            ),
            cfg.FloatOpt(
                "overdue_after",
                default=14400.0,
                min=0,
                help="Under order = fair, a request that has waited this many seconds goes before those of its "
                "priority that have not, whatever its project's share.",
            ),
            cfg.FloatOpt(
                "preemption_notice",
                default=30.0,
                min=0,
                max=86400,
                help="Seconds between the event that warns a preemptible instance and its eviction.",
            ),
            cfg.IntOpt("max_waiting", default=10_000, min=0, help="How many instances of one project may wait."),
        ],
        "filter_scheduler": [
            cfg.IntOpt(
                "host_subset_size",
                default=1,
                min=1,
                deprecated_opts=[cfg.DeprecatedOpt("scheduler_host_subset_size", group="DEFAULT")],
                help="The node is picked at random from this many of the best.",
            ),
            cfg.BoolOpt(
                "shuffle_best_same_weighed_hosts", default=False, help="Nodes of equal weight come in random order."
            ),
        ],
    },
    loading.OPTIONS,
    *shapes.OPTIONS,
    *demands.OPTIONS,
    *(each.options for each in loading.FILTERS.values()),
    *(each.options for each in loading.WEIGHERS.values()),
]


@dataclass(frozen=True)
class QueuePolicy:
    fair: bool
    share_half_life_s: float
    overdue_after_s: float
    notice_s: float
    max_waiting: int
    max_waiting_bytes: int = 16 * 1024 * 1024
    """Of one project's waiting requests, which every scheduler keeps in memory."""


@dataclass(frozen=True)
class Policy:
    in_service: InService
    filters: Sequence[Filter]
    weighers: Sequence[Weigher]
    shaper: shapes.Shaper
    demands: demands.Demands
    alternates: int
    reservation_intervals: int
    subset_size: int
    shuffle: bool
    queue: QueuePolicy
    learns: bool = True
    """False in a dry run, which must teach the weighers nothing (rule 30)."""
    candidates: Callable[[Hosts], Mask] = served_by_agents
    """The nodes that what-if answers and plans consider."""
    shape: Shape | None = None
    """Set in a policy that was made for one request, whose shape does not follow from its extra specs alone."""

    def shape_of(self, request: Request) -> Shape:
        return self.shape or self.shaper.shape_of(self.demands.added_to(request))

    def for_a_copy(self) -> Self:
        """The policy for decisions on a copy of the cache, which leave what the real weighers keep as it is."""
        return replace(self, weighers=[each.for_a_copy() for each in self.weighers], learns=False)

    def without_plugins(self) -> Self:
        """The policy for requests that nobody has made, which plug-ins must not see."""
        return replace(
            self,
            filters=[each for each in self.filters if not isinstance(each, GuardedFilter)],
            weighers=[each for each in self.weighers if not isinstance(each, GuardedWeigher)],
        )

    def with_instant_builds(self) -> Self:
        """The policy for a replay or a capacity count, whose reservations stand for running guests, not builds."""
        return replace(
            self,
            filters=[each for each in self.filters if not each.counts_builds],
            weighers=[each for each in self.weighers if not each.counts_builds],
        )


def load_policy(conf: cfg.ConfigOpts) -> Policy:
    merged: dict[str, list[cfg.Opt]] = {}
    for options in OPTIONS:
        for section, members in options.items():
            merged.setdefault(section, []).extend(members)
    config.register(conf, merged)  # all at once, because one option may refer to another
    weighers = loading.load_weighers(conf)
    return Policy(
        in_service=InService(conf),
        filters=loading.load_filters(conf),
        weighers=weighers,
        shaper=shapes.Shaper(conf),
        demands=demands.Demands(conf),
        alternates=conf.scheduler.max_attempts - 1,
        reservation_intervals=conf.scheduler.reservation_intervals,
        subset_size=conf.filter_scheduler.host_subset_size,
        shuffle=conf.filter_scheduler.shuffle_best_same_weighed_hosts or not weighers,
        queue=QueuePolicy(
            conf.queue.order == "fair",
            conf.queue.share_half_life,
            conf.queue.overdue_after,
            conf.queue.preemption_notice,
            conf.queue.max_waiting,
        ),
    )
