"""Keeps the room that a plan frees for what it was freed for (rule 31)."""

from collections.abc import Iterable

import numpy as np

from roost.common.resources import Amounts
from roost.sched.filters.base import Filter, Rule, always
from roost.sched.ledger.hosts import Follows, Hosts, HostState, Mask
from roost.sched.ledger.records import PlanHold
from roost.sched.request import Ask

RULE = "room held by a plan"


class PlanHolds(Filter):
    """Migrations and evacuations may use the room, as they may use room that is held for the queue."""

    always_at = 48

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not hosts.cache.plan_holds or (ask.request.move and ask.request.move.same_shape):
            return ()
        holds = (hold for hold in hosts.cache.plan_holds.values() if hold.until > ask.now)
        return [_rule(hosts, ask, hold) for hold in holds if not _matches(ask.shape.totals, hold.room.amounts)]


def count_matching(host: HostState, amounts: Amounts) -> int:
    return sum(_matches(record.claim.resources, amounts) for record in host.claims)


def _matches(totals: Amounts, amounts: Amounts) -> bool:
    return bool(amounts) and all(totals.get(name, 0) >= amount for name, amount in amounts.items())


def _rule(hosts: Hosts, ask: Ask, hold: PlanHold) -> Rule:
    nodes, amounts, totals = hold.room.nodes, hold.room.amounts, ask.shape.totals

    def still_awaited(host: HostState) -> int:
        if host.id not in nodes:
            return 0
        return max(0, nodes[host.id] - count_matching(host, amounts)) if amounts else 1

    awaited = hosts.column(("awaited by a plan", hold.id, hold.until), still_awaited, follows=Follows.CLAIMS)
    room = np.where(awaited > 0, np.inf if amounts else 0, np.inf)
    for name in totals.keys() & amounts.keys():
        free = hosts.free(name)
        # A node that is short anyway is left to the rule for that class, which says by how much.
        binds = (awaited > 0) & (free >= totals[name])
        np.minimum(room, (free - awaited * amounts[name]) // totals[name], out=room, where=binds)
    why = f"holds its room for the plan {hold.id}"
    return Rule(RULE, room >= 1, lambda host: why, always, lambda: np.zeros(hosts.size), lambda: room)
