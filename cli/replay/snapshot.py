"""A ledger made from a fleet file and an instance file, on which plans are made with no daemon."""

import random
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from oslo_config import cfg

from roost.agent.fleet_file import Fleet
from roost.cli.replay.instance_file import InstanceRow
from roost.cli.replay.replay import NOW, cache_of
from roost.common.claims import ClaimState, Power
from roost.common.errors import InvalidInput, RoostError, quoted
from roost.common.instances import IMMOVABLE, OPERATIONS, Operation
from roost.common.names import DISK_GB, MEMORY_MB, VCPU
from roost.common.planning.problems import Cohort, PlanningProblem, Solution
from roost.common.requests import Move, Request
from roost.common.resources import Feature, NodeFacts, cpu_count, usual_kind
from roost.common.shape import Shape
from roost.sched.claims.reserve import make_claim
from roost.sched.decision.policy import load_policy
from roost.sched.filters.metadata import values_of
from roost.sched.fitting.node import fit
from roost.sched.fleet.nodes import find_node
from roost.sched.ledger.hosts import HostState
from roost.sched.ledger.records import ClaimRecord
from roost.sched.planner.solve import solve
from roost.sched.request import Ask


class FleetSnapshot:
    def __init__(self, fleet: Fleet, rows: Sequence[InstanceRow], conf: cfg.ConfigOpts, path: str | Path) -> None:
        """Each instance is fitted to its node. The filters are not asked, since it is there already."""
        self.policy, self.cache = load_policy(conf), cache_of(fleet, conf)
        self.rows = {f"{number:08x}-0000-4000-8000-000000000000": row for number, row in enumerate(rows, 1)}
        """By the id of the instance, which is also that of its claim."""
        self._requests: dict[tuple[int, int], tuple[Request, Shape]] = {}
        self._default_zone: str = conf.default_availability_zone
        self._rng = random.Random(0)
        for key, row in sorted(self.rows.items(), key=lambda item: _fitting_order(item[1])):
            try:
                self._occupy(key, row)
            except RoostError as error:
                raise InvalidInput(f"{path}, line {row.line}: {error.message}") from None

    @property
    def names(self) -> dict[str, str]:
        return {key: row.name for key, row in self.rows.items()}

    def solve(self, problem: PlanningProblem) -> Solution:
        """`problem` has no cohorts. Call it once."""
        loads = {key: row.load for key, row in self.rows.items() if row.load is not None}
        problem = replace(problem, cohorts=self.cohorts(evacuating=problem.loss is not None), loads=loads)
        return solve(self.cache, self.policy, problem, NOW)

    def cohorts(self, *, evacuating: bool) -> list[Cohort]:
        found: dict[tuple[object, ...], Cohort] = {}
        for key, row in self.rows.items():
            facts = self.cache.nodes[self.cache.claims[key].claim.node].facts
            if (cohort_key := (id(row.shape), id(row.traits), facts.features, facts.kinds)) not in found:
                found[cohort_key] = self._cohort(row, facts, evacuating)
            found[cohort_key].claims.append(key)
        return list(found.values())

    def _cohort(self, row: InstanceRow, facts: NodeFacts, evacuating: bool) -> Cohort:
        features, kind = facts.features, row.traits.kind or usual_kind(facts)
        migration = Operation.LIVE_MIGRATE if Feature.LIVE_MIGRATE in features else Operation.MIGRATE
        operation = Operation.EVACUATE if evacuating else migration
        feature, obstacle = OPERATIONS[operation].feature, IMMOVABLE if row.traits.immovable and not evacuating else ""
        obstacle = obstacle if feature in features else f"its node's driver cannot {operation}"
        return Cohort(
            replace(self._request(row)[0], features=(feature,), kind=kind), operation, [], not evacuating, obstacle
        )

    def _request(self, row: InstanceRow) -> tuple[Request, Shape]:
        if (key := (id(row.shape), id(row.traits))) not in self._requests:
            traits = row.traits
            fields = {"group": traits.group, "zone": traits.zone or None, "kind": traits.kind}
            request = replace(Request((), *row.shape, project=traits.project), **fields)
            self._requests[key] = request, self.policy.shape_of(request)
        return self._requests[key]

    def _occupy(self, key: str, row: InstanceRow) -> None:
        host, (request, shape) = find_node(self.cache, row.node), self._request(row)
        if row.traits.pool and DISK_GB in shape.totals:
            request = replace(request, move=Move(pool=_pool_of(host, row.traits.pool)))
        _check_place(row, host, shape, self._default_zone)
        ask = Ask(request, shape, key, NOW, self._rng)
        if isinstance(found := fit(host, ask), str):
            raise InvalidInput(f"{quoted(row.name)} does not fit beside the other rows: {host.name} {found}")
        claim = make_claim(key, host, found, ask, "")
        self.cache.apply(ClaimRecord, key, ClaimRecord(claim, ClaimState.CLAIMED, power=Power.RUNNING))


def _check_place(row: InstanceRow, host: HostState, shape: Shape, default_zone: str) -> None:
    """Reject a zone, domain or load that contradicts the fleet, which would silently give a wrong plan."""
    zone, group = row.traits.zone, row.traits.group
    if zone and zone != (host.zone or default_zone):
        raise InvalidInput(f"{host.name} is not in the zone {quoted(zone)}")
    if group and group.domain and not values_of(host, group.domain):
        raise InvalidInput(f"{host.name} is in no aggregate with the key {quoted(group.domain)}")
    if row.load and row.load > cpu_count(shape.totals):
        raise InvalidInput(f"load is in busy CPUs, and {row.load:g} is more than it has")


def _pool_of(host: HostState, name: str) -> str:
    for pool in (each for each in host.pools if each.name == name):
        return pool.id
    raise InvalidInput(f"{host.name} reaches no pool {quoted(name)}")


def _fitting_order(row: InstanceRow) -> tuple[bool, int]:
    """Instances that may need cells or devices come first, largest first, as the file does not say which they have."""
    resources, specs = row.shape
    is_plain = not specs and resources.keys() <= {VCPU, MEMORY_MB, DISK_GB}
    return is_plain, 0 if is_plain else -cpu_count(resources)
