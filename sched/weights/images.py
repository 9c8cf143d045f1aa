"""Gathers guests with the same image properties on a node or, with a negative multiplier, spreads them."""

from typing import ClassVar

from oslo_config import cfg

from roost.common.options import Options
from roost.common.shape import as_text
from roost.sched.filters.load import parse_ratios
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Rows, Vector
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher, multiplier_option


class ImagePropertiesWeigher(Weigher):
    options: ClassVar[Options] = {
        "filter_scheduler": [
            *multiplier_option(
                "image_props_weight_multiplier", 0.0, "How much guests with the same image properties count."
            )["filter_scheduler"],
            cfg.ListOpt(
                "image_props_weight_setting",
                default=[],
                help="The properties that count, each with its ratio, such as os_distro=2. By default, all at 1.",
            ),
        ]
    }

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        setting = conf.filter_scheduler.image_props_weight_setting
        self._ratios = parse_ratios(setting, "[filter_scheduler] image_props_weight_setting")

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        wanted = tuple(
            (key, as_text(value), ratio)
            for key, value in sorted(ask.request.image_properties.items())
            if (ratio := self._ratios.get(key, 0) if self._ratios else 1)
        )

        def match_score(host: HostState) -> float:
            guests = {record.claim.instance: record.claim.image_properties for record in host.claims}.values()
            return sum(r for has in guests for key, text, r in wanted if key in has and as_text(has[key]) == text)

        return hosts.column(("like images", wanted), match_score, follows=Follows.CLAIMS)[rows] if wanted else None
