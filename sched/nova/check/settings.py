"""What in nova.conf would stop Roost, or would have no effect."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from roost.common import config
from roost.common.config.ini import read_config
from roost.common.errors import InvalidInput, quoted
from roost.sched.decision import loading
from roost.sched.decision.policy import Policy, load_policy
from roost.sched.nova.check.result import CheckResult

_NO_EFFECT = {
    ("scheduler", "max_placement_results"): "Roost considers every host",
    ("scheduler", "workers"): "one roost-scheduler serves all calls",
}
_ALWAYS_ENFORCED = ("ComputeFilter", "ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter")
_PLUG_IN = "Port it to a plug-in of the same name (docs/filter-plugins.md), or take it out."


def check_settings(conf: cfg.ConfigOpts, paths: Sequence[str]) -> tuple[list[CheckResult], Policy]:
    """Returns the findings, and a policy of only those filters and weighers that load."""
    found = list(_filters_and_weighers(conf))
    policy = load_policy(conf)
    return [*found, *_options(conf, paths), *_version_cap(conf), *_option_files(conf)], policy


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
    if missing := [name for name in _ALWAYS_ENFORCED if name not in conf.filter_scheduler.enabled_filters]:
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


def _version_cap(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    """Each name of a release that Nova accepts here stands for 4.4 or less, and `auto` is only for `compute`."""
    cap = conf.upgrade_levels.scheduler
    found = re.fullmatch(r"4\.([0-9]{1,4})(\.[0-9]+)?", cap or "4.5")
    if not found or int(found[1]) < 5:
        detail = f"[upgrade_levels] scheduler is {quoted(cap)}, and Roost serves only version 4.5"
        yield CheckResult("option", "failed", detail, "Remove it from the files of all Nova's services.")


def _option_files(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    """PyMySQL silently ignores a file of options that it cannot read, and so the TLS settings in it."""
    for section in ("api_database", "database"):
        with contextlib.suppress(sa.exc.ArgumentError, ValueError):  # `check_content` reports a bad URL
            for path in sa.make_url(conf[section].connection or "").normalized_query.get("read_default_file", ()):
                if not os.access(os.path.expanduser(path), os.R_OK):
                    detail = f"[{section}] connection names {path}, which cannot be read, so its settings do not apply"
                    yield CheckResult("option", "warning", detail, "Copy it here, or the server is not verified.")
