"""What in Nova's databases, or in its Neutron, Roost could not read or could not serve."""

import uuid
from collections import defaultdict
from collections.abc import Iterator

from oslo_config import cfg

from roost.common.errors import InvalidInput, RoostError
from roost.sched.decision.policy import Policy
from roost.sched.nova import objects
from roost.sched.nova.check.release import check_release
from roost.sched.nova.check.result import CheckResult
from roost.sched.nova.db.catalog import read_flavors
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.servers import EXISTS, NO_SPEC, ServerReader
from roost.sched.nova.db.snapshot import NovaSnapshot
from roost.sched.nova.decision.extra_specs import why_ignored
from roost.sched.nova.decision.routed_networks import RoutedNetworks
from roost.sched.nova.decision.translation import translate
from roost.sched.nova.insight.moves import stored_spec

_IGNORED = "Roost passes it over, as Nova does."


def check_content(conf: cfg.ConfigOpts, policy: Policy) -> list[CheckResult]:
    found = list(_neutron(conf))
    try:
        with NovaConnections(conf) as nova:
            snapshot = NovaSnapshot(nova)
            snapshot.apply(snapshot.read())
            found += check_release(nova)
            found += _flavors(nova, policy)
            found += _cells(snapshot)
            found += _servers(nova, [key for key in nova.with_hosts if key not in snapshot.failures], policy)
    except RoostError as error:
        found.append(
            CheckResult("database", "failed", error.message, "Check [api_database] and [database] connection.")
        )
    return found


def _neutron(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    try:
        if (networks := RoutedNetworks(conf)).enabled:
            networks.probe()
            yield CheckResult("routed networks", "ok", "Neutron answers")
    except RoostError as error:
        yield CheckResult(
            "routed networks", "failed", error.message, "Servers with networks would be refused. Check [neutron]."
        )


def _flavors(nova: NovaConnections, policy: Policy) -> Iterator[CheckResult]:
    with nova.api() as connection:
        flavors = read_flavors(connection)
    instance, served = str(uuid.UUID(int=0)), 0
    for flavor in flavors:
        check = f"flavor {flavor.name}"
        yield from (CheckResult(check, "warning", each, _IGNORED) for each in why_ignored(flavor.extra_specs))
        try:
            translate(objects.RequestSpec(instance, flavor), [instance], policy)
            served += 1
        except InvalidInput as error:
            yield CheckResult(check, "failed", error.message, "No server of it could boot.")
    yield CheckResult("flavors", "ok", f"{served} of {len(flavors)} can be served")


def _cells(snapshot: NovaSnapshot) -> Iterator[CheckResult]:
    statuses = defaultdict(list)
    for compute, status in snapshot.computes.values():
        statuses[compute.facts.capabilities["cell_uuid"]].append(status)
    for key, cell in snapshot.api_db.cells.items():
        check, working = f"cell {cell.name}", sum(not each.obstacle for each in statuses[key])
        if why := snapshot.failures.get(key):
            yield CheckResult(check, "failed", why, "Its hosts get no servers until Roost can read it.")
        else:
            yield CheckResult(
                check, "ok", f"{working} of {len(statuses[key])} nodes in service" + "; disabled" * cell.disabled
            )


def _servers(nova: NovaConnections, cells: list[str], policy: Policy) -> Iterator[CheckResult]:
    """Each server has its own copy of its flavor and image, which may differ from the current ones."""
    reader, total = ServerReader(nova), 0
    refused, lost, warned = (defaultdict[str, list[str]](list) for _ in range(3))
    for server in (each for cell in cells for each in reader.each(cell, EXISTS)):
        total += 1
        try:
            spec = translate(stored_spec(server), [server.id], policy).spec
        except InvalidInput as error:
            (lost if server.fault is NO_SPEC else refused)[error.message].append(server.id)
            continue
        for complaint in why_ignored(spec.flavor.extra_specs):
            warned[complaint].append(server.id)
    for result, advice, found in (
        ("failed", "They could neither move nor be evacuated.", refused),
        ("warning", "The same holds under nova-scheduler.", lost),
        ("warning", _IGNORED, warned),
    ):
        for why, servers in found.items():
            others = f" and {len(servers) - 1} more" * (len(servers) > 1)
            yield CheckResult("request spec", result, f"{servers[0]}{others}: {why}", advice)
    yield CheckResult(
        "request specs", "ok", f"{total - sum(map(len, [*refused.values(), *lost.values()]))} of {total} can be served"
    )
