"""What would differ if Roost served this Nova. It reads nova.conf and Nova's databases, and changes nothing."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from oslo_config import cfg
from oslo_utils.strutils import bool_from_string

from roost.common import config
from roost.common.configfile import read_config
from roost.common.errors import InvalidInput, RoostError
from roost.sched import catalog
from roost.sched.nova import objects
from roost.sched.nova.census import Census
from roost.sched.nova.databases import FLAVOR_EXTRA_SPECS, FLAVORS, NovaDatabase, cell_url
from roost.sched.nova.directory import Directory, read_directory
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.translation import translate
from roost.sched.policy import Policy, load_policy

_NO_EFFECT = {
    ("scheduler", "max_placement_results"): "Roost considers every host",
    ("scheduler", "workers"): "one roost-scheduler serves all calls",
}
_HOLD_ANYWAY = ("ComputeFilter", "ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter")
_PLUG_IN = "Port it to a plug-in of the same name (docs/filter-plugins.md), or take it out."


class Difference(NamedTuple):
    check: str
    result: str
    """`ok`, `warning` or `failed`."""
    detail: str
    advice: str = ""


def differences(paths: Sequence[str]) -> list[Difference]:
    conf = read_nova_conf(paths)
    found = list(_site_classes(conf))
    policy = load_policy(conf)
    found += _options(conf, paths)
    try:
        with _reading(conf.api_database.connection, "Nova's API database") as connection:
            directory, flavors = read_directory(connection), _flavors(connection)
    except RoostError as error:
        return [*found, Difference("API database", "failed", error.message, "Check [api_database] connection.")]
    return [
        *found,
        *_unsupported(flavors, policy),
        *(each for key in directory.cells for each in _cell(conf, directory, key)),
    ]


@contextlib.contextmanager
def _reading(url: str, name: str) -> Iterator[sa.Connection]:
    with contextlib.closing(NovaDatabase(url, name)) as database, database.reading() as connection:
        yield connection


def _site_classes(conf: cfg.ConfigOpts) -> Iterator[Difference]:
    """Tries each filter and weigher alone, and leaves in `conf` those that load."""
    for check, option, load in (
        ("filter", "enabled_filters", catalog.load_filters),
        ("weigher", "weight_classes", catalog.load_weighers),
    ):
        kept = []
        for name in list(conf.filter_scheduler[option]):
            conf.set_override(option, [name], "filter_scheduler")
            try:
                load(conf)
                kept.append(name)
            except InvalidInput as error:
                yield Difference(check, "failed", error.message, _PLUG_IN)
        conf.set_override(option, kept, "filter_scheduler")
    if missing := [name for name in _HOLD_ANYWAY if name not in conf.filter_scheduler.enabled_filters]:
        yield Difference("filter", "warning", f"not enabled, but always in force under Roost: {', '.join(missing)}")


def _options(conf: cfg.ConfigOpts, paths: Sequence[str]) -> Iterator[Difference]:
    stated = {
        (section, key): values[-1]
        for path in paths
        for section, keys in read_config(path).sections.items()
        for key, values in keys.items()
    }
    for (section, key), why in _NO_EFFECT.items():
        if (section, key) in stated:
            yield Difference("option", "warning", f"[{section}] {key} has no effect: {why}")
    yield from (Difference("option", "warning", warning) for warning in config.warnings(conf))
    if conf.scheduler.query_placement_for_routed_network_aggregates:
        detail = "[scheduler] query_placement_for_routed_network_aggregates is on: servers with networks are refused"
        yield Difference("option", "failed", detail, "Keep nova-scheduler if the cloud has routed networks.")
    if conf.scheduler.discover_hosts_in_cells_interval >= 0:
        detail = "[scheduler] discover_hosts_in_cells_interval has no effect: Roost never writes to Nova's databases"
        yield Difference("option", "warning", detail, "Run nova-manage cell_v2 discover_hosts from a timer.")
    if not bool_from_string(stated.get(("workarounds", "disable_fallback_pcpu_query"), "true")):
        detail = "[workarounds] disable_fallback_pcpu_query is off, but pinned guests always take PCPU"
        yield Difference("option", "warning", detail, "Set [compute] cpu_dedicated_set on their hosts.")


def _flavors(connection: sa.Connection) -> list[objects.Flavor]:
    specs: dict[int, dict[str, str]] = {}
    for number, key, value in connection.execute(sa.select(FLAVOR_EXTRA_SPECS)):
        specs.setdefault(number, {})[key] = value
    rows = connection.execute(sa.select(FLAVORS).order_by(FLAVORS.c.name))
    return [objects.read({**r._mapping, "extra_specs": specs.get(r.id)}, objects.Flavor, "a flavor") for r in rows]


def _unsupported(flavors: Sequence[objects.Flavor], policy: Policy) -> Iterator[Difference]:
    instance, served = str(uuid.UUID(int=0)), 0
    for flavor in flavors:
        try:
            translate(objects.RequestSpec(instance, flavor), [instance], policy)
            served += 1
        except InvalidInput as error:
            advice = "Its servers could neither boot nor move. Running ones keep a copy of their flavor."
            yield Difference(f"flavor {flavor.name}", "failed", error.message, advice)
    yield Difference("flavors", "ok", f"{served} of {len(flavors)} can be served")


def _cell(conf: cfg.ConfigOpts, directory: Directory, key: str) -> Iterator[Difference]:
    cell, census = directory.cells[key], Census(key)
    check = f"cell {cell.name}"
    try:
        with _reading(cell_url(cell.url, conf.database.connection), "its database") as connection:
            census.read(connection, time.time(), conf.service_down_time)
    except RoostError as error:
        yield Difference(check, "failed", error.message, "Its hosts get no servers until Roost can read it.")
        return
    hosts = [compute.host for compute in census.computes.values()]
    working = sum(host in directory.hosts and not census.standing(host).obstacle for host in hosts)
    yield Difference(check, "ok", f"{working} of {len(hosts)} nodes in service" + "; disabled" * cell.disabled)
