"""The filters and weighers in force, built once from the configuration."""

from collections.abc import Sequence
from dataclasses import dataclass

from oslo_config import cfg

from roost.common import config
from roost.common.options import Options
from roost.common.packages import classes_of
from roost.common.requests import Request
from roost.common.shape import Shape
from roost.sched import filters, shaping, weights
from roost.sched.filters.base import Filter
from roost.sched.filters.service import InService
from roost.sched.resources import demands
from roost.sched.weights.base import Weigher

_FILTERS = classes_of(filters, Filter)
_WEIGHERS = classes_of(weights, Weigher)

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
        ]
    },
    *shaping.OPTIONS,
    *demands.OPTIONS,
    *(each.options for each in _FILTERS),
    *(each.options for each in _WEIGHERS),
]


@dataclass(frozen=True)
class Policy:
    in_service: InService
    filters: Sequence[Filter]
    weighers: Sequence[Weigher]
    shaper: shaping.Shaper
    demands: demands.Demands
    alternates: int
    reservation_intervals: int

    def shape_of(self, request: Request) -> Shape:
        return self.shaper.shape_of(self.demands.added_to(request))


def load_policy(conf: cfg.ConfigOpts) -> Policy:
    for options in OPTIONS:
        config.register(conf, options)
    always = sorted((each for each in _FILTERS if each.always_at is not None), key=lambda each: each.always_at or 0)
    return Policy(
        in_service=InService(conf),
        filters=[create(conf) for create in always],
        weighers=[create(conf) for create in _WEIGHERS if create.strategy in (None, conf.scheduler.strategy)],
        shaper=shaping.Shaper(conf),
        demands=demands.Demands(conf),
        alternates=conf.scheduler.max_attempts - 1,
        reservation_intervals=conf.scheduler.reservation_intervals,
    )
