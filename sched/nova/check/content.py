"""What in Nova's databases Roost could not read, or could not serve."""

import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from roost.common.errors import InvalidInput, RoostError
from roost.sched.decision.policy import Policy
from roost.sched.nova import objects
from roost.sched.nova.check.result import CheckResult
from roost.sched.nova.db.api_reader import ApiDbContent, read_api_db
from roost.sched.nova.db.cell_reader import CellReader
from roost.sched.nova.db.databases import FLAVOR_EXTRA_SPECS, FLAVORS, NovaDatabase, cell_url
from roost.sched.nova.decision.extra_specs import passed_over
from roost.sched.nova.decision.translation import translate


def check_content(conf: cfg.ConfigOpts, policy: Policy) -> list[CheckResult]:
    try:
        with _reading(conf.api_database.connection, "Nova's API database") as connection:
            api_db, flavors = read_api_db(connection), _flavors(connection)
    except RoostError as error:
        return [CheckResult("API database", "failed", error.message, "Check [api_database] connection.")]
    return [
        *_unsupported(flavors, policy),
        *(each for key in api_db.cells for each in _cell(conf, api_db, key)),
    ]


@contextlib.contextmanager
def _reading(url: str, name: str) -> Iterator[sa.Connection]:
    with contextlib.closing(NovaDatabase(url, name)) as database, database.reading() as connection:
        yield connection


def _flavors(connection: sa.Connection) -> list[objects.NovaFlavor]:
    specs: dict[int, dict[str, str]] = {}
    for number, key, value in connection.execute(sa.select(FLAVOR_EXTRA_SPECS)):
        specs.setdefault(number, {})[key] = value
    rows = connection.execute(sa.select(FLAVORS).order_by(FLAVORS.c.name)).mappings()
    return [objects.read({**r, "extra_specs": specs.get(r["id"])}, objects.NovaFlavor, "a flavor") for r in rows]


def _unsupported(flavors: Sequence[objects.NovaFlavor], policy: Policy) -> Iterator[CheckResult]:
    instance, served = str(uuid.UUID(int=0)), 0
    for flavor in flavors:
        for complaint in passed_over(flavor.extra_specs):
            yield CheckResult(f"flavor {flavor.name}", "warning", complaint, "Roost passes it over, as Nova does.")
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
