"""How many more of a flavor fit in each zone, quickly enough for every scrape of the metrics."""

import numpy as np

from roost.common.instances import Flavor
from roost.common.requests import Request
from roost.sched.decision.policy import Policy
from roost.sched.decision.rank import Decision
from roost.sched.filters.capacity import free_with_pools
from roost.sched.insight.explain import trial_ask
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Hosts, Rows, served_by_agents
from roost.sched.queue.placer import reach_when_cleared


def room_by_zone(cache: Cache, policy: Policy, flavor: Flavor, now: float) -> dict[str, float]:
    """An upper bound, by the filters and by amounts. A zone where the flavor could never fit is left out."""
    hosts, policy = cache.hosts, policy.without_plugins().with_instant_builds()
    ask = trial_ask(
        policy, Request((), flavor.resources, flavor.extra_specs, kind=flavor.kind, flavor=flavor.name), now
    )
    decision, totals = Decision(hosts, policy, ask, served_by_agents(hosts)), ask.shape.totals
    rooms = [rule.room() for rule in decision.rules if rule.room]
    copies = np.minimum.reduce(
        np.broadcast_arrays(*rooms, *(free_with_pools(hosts, k) // n for k, n in totals.items()))
    )
    in_fleet = min(float(hosts.free(name).sum()) // amount for name, amount in totals.items())  # nodes share pools
    names, zones = hosts.memo("zones", lambda: _zones(hosts))
    counts = np.bincount(zones.take(decision.rows), copies.take(decision.rows), len(names))
    possible = np.unique(zones.compress(reach_when_cleared(decision, in_service=False)))
    return {names[zone]: min(float(counts[zone]), in_fleet) for zone in possible.tolist()}


def _zones(hosts: Hosts) -> tuple[list[str], Rows]:
    """The zones' names, and the number of each node's."""
    numbers: dict[str, int] = {}
    by_row = [
        numbers.setdefault(zone or "", len(numbers)) for zone in hosts.column("zone name", lambda h: h.zone, object)
    ]
    return list(numbers), np.array(by_row, np.intp)
