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
from roost.common.config.ini import read_config
from roost.common.errors import InvalidInput, RoostError
from roost.sched.decision import loading
from roost.sched.decision.policy import Policy, load_policy
from roost.sched.nova import objects
from roost.sched.nova.api_db_reader import ApiDbContent, read_api_db
from roost.sched.nova.cell_reader import CellReader
from roost.sched.nova.databases import FLAVOR_EXTRA_SPECS, FLAVORS, NovaDatabase, cell_url
from roost.sched.nova.settings import read_nova_conf
from roost.sched.nova.translation import translate

_NO_EFFECT = {
    ("scheduler", "max_placement_results"): "Roost considers every host",
    ("scheduler", "workers"): "one roost-scheduler serves all calls",
}
_HOLD_ANYWAY = ("ComputeFilter", "ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter")
_PLUG_IN = "Port it to a plug-in of the same name (docs/filter-plugins.md), or take it out."


class CheckResult(NamedTuple):
    check: str
    result: str
    """`ok`, `warning` or `failed`."""
    detail: str
    advice: str = ""


def differences(paths: Sequence[str]) -> list[CheckResult]:
    conf = read_nova_conf(paths)
    found = list(_filters_and_weighers(conf))
    policy = load_policy(conf)
    found += _options(conf, paths)
    try:
        with _reading(conf.api_database.connection, "Nova's API database") as connection:
            api_db, flavors = read_api_db(connection), _flavors(connection)
    except RoostError as error:
        return [*found, CheckResult("API database", "failed", error.message, "Check [api_database] connection.")]
    return [
        *found,
        *_unsupported(flavors, policy),
        *(each for key in api_db.cells for each in _cell(conf, api_db, key)),
    ]


@contextlib.contextmanager
def _reading(url: str, name: str) -> Iterator[sa.Connection]:
    with contextlib.closing(NovaDatabase(url, name)) as database, database.reading() as connection:
        yield connection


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
    if conf.scheduler.query_placement_for_routed_network_aggregates:
        detail = "[scheduler] query_placement_for_routed_network_aggregates is on: servers with networks are refused"
        yield CheckResult("option", "failed", detail, "Keep nova-scheduler if the cloud has routed networks.")
    if conf.scheduler.discover_hosts_in_cells_interval >= 0:
        detail = "[scheduler] discover_hosts_in_cells_interval has no effect: Roost never writes to Nova's databases"
        yield CheckResult("option", "warning", detail, "Run nova-manage cell_v2 discover_hosts from a timer.")
    if not bool_from_string(stated.get(("workarounds", "disable_fallback_pcpu_query"), "true")):
        detail = "[workarounds] disable_fallback_pcpu_query is off, but pinned guests always take PCPU"
        yield CheckResult("option", "warning", detail, "Set [compute] cpu_dedicated_set on their hosts.")


def _flavors(connection: sa.Connection) -> list[objects.NovaFlavor]:
    specs: dict[int, dict[str, str]] = {}
    for number, key, value in connection.execute(sa.select(FLAVOR_EXTRA_SPECS)):
        specs.setdefault(number, {})[key] = value
    rows = connection.execute(sa.select(FLAVORS).order_by(FLAVORS.c.name)).mappings()
    return [objects.read({**r, "extra_specs": specs.get(r["id"])}, objects.NovaFlavor, "a flavor") for r in rows]


def _unsupported(flavors: Sequence[objects.NovaFlavor], policy: Policy) -> Iterator[CheckResult]:
    instance, served = str(uuid.UUID(int=0)), 0
    for flavor in flavors:
        try:
            translate(objects.RequestSpec(instance, flavor), [instance], policy)
            served += 1
        except InvalidInput as error:
            advice = "Its servers could neither boot nor move. Running ones keep a copy of their flavor."
            yield CheckResult(f"flavor {flavor.name}", "failed", error.message, advice)
    yield CheckResult("flavors", "ok", f"{served} of {len(flavors)} can be served")


def _cell(conf: cfg.ConfigOpts, api_db: ApiDbContent, key: str) -> Iterator[CheckResult]:
    cell, reader = api_db.cells[key], CellReader(key)
    check = f"cell {cell.name}"
    try:
        with _reading(cell_url(cell.url, conf.database.connection), "its database") as connection:
            reader.read(connection, time.time(), conf.service_down_time)
    except RoostError as error:
        yield CheckResult(check, "failed", error.message, "Its hosts get no servers until Roost can read it.")
        return
    hosts = [compute.host for compute in reader.computes.values()]
    working = sum(host in api_db.hosts and not reader.status(host).obstacle for host in hosts)
    yield CheckResult(check, "ok", f"{working} of {len(hosts)} nodes in service" + "; disabled" * cell.disabled)
