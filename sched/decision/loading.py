"""Turns the names in `enabled_filters` and `weight_classes` into filters and weighers."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from oslo_config import cfg

from roost.common import config
from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.options import Options
from roost.common.packages import classes_of
from roost.common.plugins import load_plugin, plugin_names, starting
from roost.sched import filters, weights
from roost.sched.decision.plugin_guards import GuardedFilter, GuardedWeigher
from roost.sched.filters.base import Filter
from roost.sched.weights.base import Weigher

P = TypeVar("P", Filter, Weigher)

FILTERS = {each.__name__: each for each in classes_of(filters, Filter)}
WEIGHERS = {each.__name__: each for each in classes_of(weights, Weigher)}

ALWAYS_ON = (
    "AllHostsFilter",
    "ComputeFilter",
    "NUMATopologyFilter",
    "PciPassthroughFilter",
    "ServerGroupAffinityFilter",
    "ServerGroupAntiAffinityFilter",
)
"""Nova's filters whose work is done whether or not they are named."""

_REMOVED = {
    "RetryFilter": "a retry always avoids the nodes that failed",
    "AvailabilityZoneFilter": "zones always hold",
    **{
        f"{prefix}{resource}Filter": "capacity always holds, at each node's own allocation ratio"
        for prefix in ("", "Aggregate", "Exact")
        for resource in ("Core", "Ram", "Disk")
    },
}


def _old(name: str) -> list[cfg.DeprecatedOpt]:
    return [cfg.DeprecatedOpt(name, group="DEFAULT")]


OPTIONS: Options = {
    "filter_scheduler": [
        cfg.ListOpt(
            "enabled_filters",
            default=[
                "ComputeFilter",
                "ComputeCapabilitiesFilter",
                "ImagePropertiesFilter",
                "ServerGroupAntiAffinityFilter",
                "ServerGroupAffinityFilter",
            ],
            deprecated_opts=_old("scheduler_default_filters"),
            help="Filters by Nova's names, and plug-ins by their names in the roost.filters entry points. Service "
            "state, capacity, traits, zones, server groups, NUMA and devices hold whatever this says.",
        ),
        cfg.MultiStrOpt(
            "available_filters",
            default=["nova.scheduler.filters.all_filters"],
            deprecated_opts=_old("scheduler_available_filters"),
            help="The filters that enabled_filters may name. all_filters is every one that is built in or installed.",
        ),
        cfg.ListOpt(
            "weight_classes",
            default=["nova.scheduler.weights.all_weighers"],
            deprecated_opts=_old("scheduler_weight_classes"),
            help="Weighers by Nova's names or class paths, and plug-ins by their names in the roost.weighers entry "
            "points. all_weighers is every built-in one. With none, a node is picked at random.",
        ),
    ]
}


def load_filters(conf: cfg.ConfigOpts) -> list[Filter]:
    """The filters that are always on, then the enabled ones in the order in which they are named."""
    always = sorted((each for each in FILTERS.values() if each.always_at is not None), key=lambda f: f.always_at or 0)
    loaded = [create(conf) for create in always]
    option = "[filter_scheduler] enabled_filters"
    available = _names(conf.filter_scheduler.available_filters)
    for name in _names(conf.filter_scheduler.enabled_filters):
        if name in ALWAYS_ON or FILTERS.get(name) in always:
            continue
        if name in FILTERS:
            loaded.append(FILTERS[name](conf))
        elif name in _REMOVED:
            config.note(
                conf, "filter_scheduler", "enabled_filters", f"names {name}, which is not needed: {_REMOVED[name]}"
            )
            continue
        else:
            known = [*ALWAYS_ON, *(key for key, each in FILTERS.items() if each not in always)]
            create = _installed("roost.filters", name, Filter, option, known)
            loaded.append(_start(conf, name, create, GuardedFilter, option))
        if name not in available and "all_filters" not in available:
            raise InvalidInput(f"{option} names {name}, which available_filters leaves out")
    return [each for each in loaded if not each.idle]


def load_weighers(conf: cfg.ConfigOpts) -> list[Weigher]:
    """The configured weighers that apply under the strategy. `pack` always adds `PackWeigher`."""
    option, strategy = "[filter_scheduler] weight_classes", conf.scheduler.strategy
    named = _names(conf.filter_scheduler.weight_classes)
    implied = [key for key, each in WEIGHERS.items() if "all_weighers" in named or each.strategy == strategy == "pack"]
    loaded: list[Weigher] = []
    for name in dict.fromkeys([*implied, *(name for name in named if name != "all_weighers")]):
        create = WEIGHERS.get(name) or _installed("roost.weighers", name, Weigher, option, [*WEIGHERS, "all_weighers"])
        if create.strategy in (None, strategy):
            loaded.append(create(conf) if name in WEIGHERS else _start(conf, name, create, GuardedWeigher, option))
        elif name in named:
            reason = f"names {name}, which counts only when [scheduler] strategy is {create.strategy}"
            config.note(conf, "filter_scheduler", "weight_classes", reason)
    return [each for each in loaded if not each.idle]


def _names(items: Iterable[str]) -> list[str]:
    """The distinct names, without the module of a class path, or the quotes and brackets that templates leave."""
    words = (word for item in items for word in re.findall(r"""[^\s,'"\[\]]+""", item))
    return list(dict.fromkeys(word.rpartition(".")[2] or word for word in words))


def _installed(namespace: str, name: str, base: type[P], option: str, built_in: Iterable[str]) -> type[P]:
    installed: list[str] = plugin_names(namespace)
    if name not in installed:
        hint = did_you_mean(name, [*built_in, *installed])
        raise InvalidInput(f"{option} names {quoted(name)}, which is neither built in nor in {namespace}{hint}")
    return load_plugin(namespace, name, base, option)


def _start(conf: cfg.ConfigOpts, name: str, create: type[P], guard: Callable[[str, P], P], option: str) -> P:
    with starting(name, option):
        config.register(conf, create.options)
        return guard(name, create(conf))
