"""The cases of `roost plan lose`, and the moves of a drain or an evacuation."""

from collections.abc import Sequence

from roost.common.errors import InvalidInput, did_you_mean, quoted
from roost.common.planning.plans import MAX_NAMED, Loss, LossCase, StrandedInstance
from roost.common.planning.problems import Solution
from roost.sched.decision.policy import Policy
from roost.sched.filters.metadata import ZONE_KEY, rows_by_value, rows_in
from roost.sched.filters.zone import Zone
from roost.sched.fleet.aggregates import find_aggregate
from roost.sched.fleet.nodes import find_node
from roost.sched.ledger.cache import Cache
from roost.sched.planner.departures.batches import LeavingInstances, Stranded
from roost.sched.planner.departures.solve import arrange
from roost.sched.planner.rehearsal import Rehearsal

SEARCH_STEPS = 20_000
"""For all cases together."""
MIN_SEARCH_STEPS = 100
"""For each case, however many there are."""


def plan_losses(rehearsal: Rehearsal, loss: Loss) -> Solution:
    lost, cases = nodes_lost(rehearsal.cache, rehearsal.policy, loss), list[LossCase]()
    own, by_id = rehearsal.policy.candidates(rehearsal.hosts), rehearsal.hosts.by_id
    lost = {name: nodes for name, nodes in lost.items() if any(own[by_id[node].row] for node in nodes)}
    if not lost and not loss.each:
        raise InvalidInput("those nodes are of the other kind: give --nova for Nova's hosts, and only for them")
    names_left = MAX_NAMED
    for name, nodes in lost.items():
        leaving = LeavingInstances(rehearsal, nodes)
        found, least = arrange(leaving, max(MIN_SEARCH_STEPS, SEARCH_STEPS // len(lost)), weighed=False)
        cases.append(_case(rehearsal, name, nodes, found.stranded, least, names_left))
        names_left -= len(cases[-1].stranded_instances)
    return Solution(cases)


def plan_departures(rehearsal: Rehearsal, nodes: Sequence[str]) -> Solution:
    found, least = arrange(LeavingInstances(rehearsal, nodes), SEARCH_STEPS, weighed=True)
    pairs = (pair for batch, claims in found.placed.items() for pair in zip(batch, claims, strict=True))
    moves = [rehearsal.planned(resident, resident.claim, claim) for resident, claim in pairs]
    return Solution([_case(rehearsal, "", nodes, found.stranded, least, MAX_NAMED)], moves)


def nodes_lost(cache: Cache, policy: Policy, loss: Loss) -> dict[str, list[str]]:
    """The ids of the nodes, by the name of each case."""
    hosts = cache.hosts
    if loss.nodes:
        found = {host.id: host.name for host in (find_node(cache, each) for each in loss.nodes)}
        return {", ".join(found.values()): list(found)}
    if loss.each == "node":
        return dict(sorted((cache.providers[key].name, [key]) for key in cache.nodes))
    if loss.aggregate:
        aggregate = find_aggregate(cache, loss.aggregate)
        rows = {aggregate.name: rows_in(hosts, aggregate)}
    else:
        key = ZONE_KEY if loss.each == "zone" and not rows_by_value(hosts, "zone") else loss.each or ""
        rows = {value: some.tolist() for value, some in sorted(rows_by_value(hosts, key).items())}
        if key == ZONE_KEY and rows:
            [zones] = (each for each in policy.filters if isinstance(each, Zone))
            for host in (each for each in hosts.by_id.values() if each.zone is None):
                rows.setdefault(zones.zone_of(host), []).append(host.row)
    cases = {name: sorted(host.id for host in map(hosts.at, some) if host.node) for name, some in rows.items()}
    if any(cases.values()):
        return {name: nodes for name, nodes in cases.items() if nodes}
    if loss.aggregate:
        raise InvalidInput(f"the aggregate {quoted(loss.aggregate)} has no nodes")
    keys = sorted({"node", *(name for each in cache.aggregates.values() for name in each.metadata)})
    raise InvalidInput(
        f"no node is in an aggregate with the key {quoted(loss.each)}{did_you_mean(loss.each or '', keys)}"
    )


def _case(
    rehearsal: Rehearsal, name: str, nodes: Sequence[str], stranded: Stranded, least: int, names: int
) -> LossCase:
    providers = rehearsal.cache.providers
    named = [
        StrandedInstance("", each.claim.instance, providers[each.claim.node].name, why)
        for each, why in stranded[:names]
    ]
    instances = sum(len(rehearsal.on_node.get(node, ())) for node in nodes)
    lost = sorted(providers[node].name for node in nodes if node in providers)  # a drain's may have been removed
    return LossCase(name, len(nodes), instances, len(stranded), len(stranded) == least, least, named, lost)
