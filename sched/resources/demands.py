"""Lets resource plug-ins add their demand to a request."""

import operator
from functools import cache

from msgspec.structs import replace
from oslo_config import cfg

from roost.common import config
from roost.common.errors import InvalidInput, PluginFailed, quoted
from roost.common.names import check_class
from roost.common.options import Options
from roost.common.plugins import FAULTS, cause_of, load_plugin, starting
from roost.common.requests import Request
from roost.common.wire import MAX_AMOUNT
from roost.sched.resources.base import Demand

NAMESPACE = "roost.scheduler.resources"

OPTIONS: list[Options] = [
    {
        "scheduler": [
            cfg.ListOpt(
                "resource_plugins",
                default=["bandwidth", "cpu_performance"],
                help="Plug-ins that turn a request's extra specs into amounts of resources.",
            )
        ]
    }
]

_OPTION = "[scheduler] resource_plugins"


class Demands:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._plugins = {name: _start(conf, name) for name in conf.scheduler.resource_plugins if name}

    def added_to(self, request: Request) -> Request:
        """The request plus every plug-in's amounts. Each plug-in sees the original, so their order does not matter."""
        resources = request.resources
        for name, plugin in self._plugins.items():
            try:
                for key, amount in plugin.amounts(request).items():
                    resources = resources | {key: resources.get(key, 0) + _checked(key, amount)}
            except InvalidInput:
                raise
            except FAULTS as error:
                raise PluginFailed(f"the resource plug-in {name} failed: {cause_of(error)}", plugin=name) from None
        return request if resources is request.resources else replace(request, resources=resources)


def _checked(key: str, amount: int) -> int:
    """Raise `ValueError` for a malformed amount or class, because it is the plug-in's fault and not the caller's."""
    try:
        check_class(key)
    except InvalidInput as error:
        raise ValueError(error.message) from None
    if not 0 <= (whole := operator.index(amount)) <= MAX_AMOUNT:
        raise ValueError(f"it asks for {quoted(amount)} {key}")
    return whole


def _start(conf: cfg.ConfigOpts, name: str) -> Demand:
    create = _load(name)
    with starting(name, _OPTION):
        config.register(conf, create.options)
        return create(conf)


@cache
def _load(name: str) -> type[Demand]:
    """Cached, because finding an entry point reads the metadata of every installed package."""
    return load_plugin(NAMESPACE, name, Demand, _OPTION)
