"""Plans for Nova's servers. They run on a copy of the ledger, and read Nova's databases themselves."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from roost.common.context import Context
from roost.common.errors import Unavailable
from roost.common.instances import Operation
from roost.common.planning.plans import Loss, LossReport, PlannedMove, PlanRequest, PlanView
from roost.common.planning.problems import PlanningProblem, plan_of, report_of
from roost.sched.filters.metadata import NOVA_PREFIX
from roost.sched.fleet.aggregates import find_aggregate
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import HostState
from roost.sched.nova.db.computes import fact
from roost.sched.nova.db.connections import NovaConnections
from roost.sched.nova.db.databases import SERVERS
from roost.sched.nova.db.servers import EXISTS, NovaServer, ServerReader
from roost.sched.nova.db.snapshot import NovaSnapshot
from roost.sched.nova.decision.calls import RequestReader
from roost.sched.nova.decision.variants import NovaPolicy
from roost.sched.nova.insight.hosts import is_bare_metal
from roost.sched.nova.insight.obstacles import migration_of, why_not_evacuated
from roost.sched.nova.insight.residents import Residents
from roost.sched.nova.insight.shape_questions import request_for
from roost.sched.planner.departures.cases import nodes_lost
from roost.sched.planner.rehearsal import for_rehearsals
from roost.sched.planner.solve import solve


def plan_loss(loss: Loss, nova: NovaConnections, copy: Cache, now: float) -> LossReport:
    planning, loss = _Planning(nova, copy), replace(loss, aggregate=_in_ledger(copy, loss.aggregate))
    lost = {node for nodes in nodes_lost(copy, planning.reader.policy, loss).values() for node in nodes}
    for server, host in planning.servers():
        if host.id in lost and server.state != "soft-delete":
            obstacle = "Nova does not evacuate bare metal" if is_bare_metal(host) else why_not_evacuated(server, copy)
            planning.residents.add_movable(server, host, Operation.EVACUATE, obstacle)
    residents = planning.residents
    solution = solve(
        copy, planning.reader.policy, PlanningProblem(residents.cohorts, loss=loss), now, residents.policies
    )
    return report_of(solution, residents.names)


def make_plan(
    key: str, asked: PlanRequest, context: Context, nova: NovaConnections, copy: Cache, now: float
) -> PlanView:
    planning, asked = _Planning(nova, copy), replace(asked, aggregate=_in_ledger(copy, asked.aggregate))
    residents, policy, wanted = planning.residents, planning.reader.policy, None
    if asked.shape:
        call = request_for(nova, planning.reader, context, asked.shape)
        policy, wanted, residents.wanted = residents.policy_for(call), call.request, call.spec.pci_requests.requests
    within = find_aggregate(copy, asked.aggregate).id if asked.aggregate else None
    for server, host in planning.servers():
        in_scope = (not within or within in host.provider.aggregates) and not is_bare_metal(host)
        if in_scope and not planning.hosts.is_down(host.id) and (operation := migration_of(server)):
            residents.add_movable(server, host, operation)
    solution = solve(
        copy, policy, PlanningProblem(residents.cohorts, plan=asked, wanted=wanted), now, residents.policies
    )
    moves = [replace(move, commands=_commands(move, copy)) for move in solution.moves]
    return replace(plan_of(key, asked, replace(solution, moves=moves), residents.names), nova=True)


class _Planning:
    def __init__(self, nova: NovaConnections, copy: Cache) -> None:
        self.hosts = snapshot = NovaSnapshot(nova)
        snapshot.apply(snapshot.read())
        if snapshot.failures:
            raise Unavailable(f"a plan needs every cell: {next(iter(snapshot.failures.values()))}")
        self._nova, self.reader = nova, RequestReader(nova.conf, in_bulk=True)
        self.residents = Residents(copy, self.reader, NovaPolicy(for_rehearsals(self.reader.policy), snapshot))

    def servers(self) -> Iterator[tuple[NovaServer, HostState]]:
        """Every server that is on a known host. Each is added to `residents` as it is read."""
        servers = ServerReader(self._nova)
        for cell in self._nova.with_hosts:
            for server in servers.each(cell, EXISTS, SERVERS.c.node.is_not(None)):
                if host := self.residents.host_of(server):
                    self.residents.add(server, host)
                    yield server, host
        self.residents.finish()


def _in_ledger(cache: Cache, aggregate: str | None) -> str | None:
    """An aggregate may be given by the name that it has in Nova."""
    prefixed = f"{NOVA_PREFIX}{aggregate}"
    return prefixed if aggregate and cache.aggregate_named(prefixed) else aggregate


def _commands(move: PlannedMove, cache: Cache) -> tuple[str, ...]:
    """A cold migration holds its room on the source until it is confirmed."""
    host, server = fact(cache.hosts.by_id[move.destination_id], "host"), move.instance_id
    target = ["--host", host, "--wait", server]
    if move.operation is Operation.LIVE_MIGRATE:
        lines = [["migrate", "--live-migration", *target]]
    else:
        lines = [["migrate", *target], ["migration", "confirm", server]]
    return tuple(shlex.join(["openstack", "server", *words]) for words in lines)
