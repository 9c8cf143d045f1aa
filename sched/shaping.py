"""Turns a request into a shape, with what only the scheduler's configuration can supply."""

from oslo_config import cfg

from roost.common.options import Options
from roost.common.requests import Request
from roost.common.shape import Shape, parse_shape

OPTIONS: list[Options] = []


class Shaper:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def shape_of(self, request: Request) -> Shape:
        return parse_shape(request.resources, request.extra_specs, request.image_properties)
