"""What in nova.conf would stop Roost, or would have no effect."""

from collections.abc import Iterator, Sequence

from oslo_config import cfg

from roost.common import config
from roost.common.config.ini import read_config
from roost.common.errors import InvalidInput
from roost.sched.decision import loading
from roost.sched.decision.policy import Policy, load_policy
from roost.sched.nova.check.result import CheckResult

_NO_EFFECT = {
    ("scheduler", "max_placement_results"): "Roost considers every host",
    ("scheduler", "workers"): "one roost-scheduler serves all calls",
}
_HOLD_ANYWAY = ("ComputeFilter", "ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter")
_PLUG_IN = "Port it to a plug-in of the same name (docs/filter-plugins.md), or take it out."


def check_settings(conf: cfg.ConfigOpts, paths: Sequence[str]) -> tuple[list[CheckResult], Policy]:
    """The policy has only the filters and weighers that load."""
    found = list(_filters_and_weighers(conf))
    policy = load_policy(conf)
    return [*found, *_options(conf, paths)], policy


def _filters_and_weighers(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    """Try each configured filter and weigher alone, and leave in `conf` only those that load."""
    for check, option, load in (
        ("filter", "enabled_filters", loading.load_filters),
        ("weigher", "weight_classes", loading.load_weighers),
    ):
        kept = []
        for name in list(conf.filter_scheduler[option]):
            conf.set_override(option, [name], "filter_scheduler")
            try:
                load(conf)
                kept.append(name)
            except InvalidInput as error:
                yield CheckResult(check, "failed", error.message, _PLUG_IN)
        conf.set_override(option, kept, "filter_scheduler")
    if missing := [name for name in _HOLD_ANYWAY if name not in conf.filter_scheduler.enabled_filters]:
        yield CheckResult("filter", "warning", f"not enabled, but always in force under Roost: {', '.join(missing)}")


def _options(conf: cfg.ConfigOpts, paths: Sequence[str]) -> Iterator[CheckResult]:
    stated = {
        (section, key): values[-1]
        for path in paths
        for section, keys in read_config(path).sections.items()
        for key, values in keys.items()
    }
    for (section, key), why in _NO_EFFECT.items():
        if (section, key) in stated:
            yield CheckResult("option", "warning", f"[{section}] {key} has no effect: {why}")
    yield from (CheckResult("option", "warning", warning) for warning in config.warnings(conf))
    if conf.scheduler.discover_hosts_in_cells_interval >= 0:
        detail = "[scheduler] discover_hosts_in_cells_interval has no effect: Roost never writes to Nova's databases"
        yield CheckResult("option", "warning", detail, "Run nova-manage cell_v2 discover_hosts from a timer.")
