"""Lets resource plug-ins add their demand to a request."""

from oslo_config import cfg

from roost.common.options import Options
from roost.common.requests import Request

OPTIONS: list[Options] = []


class Demands:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def added_to(self, request: Request) -> Request:
        return request
