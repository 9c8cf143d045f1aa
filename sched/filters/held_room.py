"""Keeps other requests out of the room that is held for waiting ones (rules 28 and 29)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from roost.common.requests import Group, GroupPolicy, Request
from roost.common.resources import Amounts
from roost.common.shape import Shape
from roost.sched.filters.base import Filter, Rule, always
from roost.sched.filters.capacity import free_with_pools, is_pooled
from roost.sched.filters.groups import AFFINITY_RULE, ANTI_AFFINITY_RULE
from roost.sched.filters.metadata import values_of, with_value
from roost.sched.fitting.holds import binding_holds
from roost.sched.ledger.hosts import Hosts, HostState, Mask, Rows, Vector
from roost.sched.ledger.records import Hold
from roost.sched.request import Ask

RULE = "held room"
NUMA = "NUMA cells"
_MAX_MEMOS = 64


class HeldTotals(NamedTuple):
    """The sum of some holds."""

    rows: Rows
    amounts: dict[str, Vector]
    """By resource class, what must stay free for each of `rows`, on the node and in its pools."""
    closed: dict[str, list[int]]
    """By what is contested, the rows that are closed to a request which wants it."""


class HeldRoom(Filter):
    always_at = 47

    def rules(self, hosts: Hosts, ask: Ask, alive: Mask) -> Iterable[Rule]:
        if not hosts.cache.holds or not (holds := binding_holds(hosts, ask)):
            return ()
        held, totals = sum_of(hosts, holds), ask.shape.totals
        room = np.full(len(held.rows), np.inf)
        for name in totals.keys() & held.amounts.keys():
            kept = held.amounts[name]
            free = free_with_pools(hosts, name).take(held.rows)
            # A node that is short anyway is left to the rule for that class, which says by how much.
            np.minimum(room, (free - kept) // totals[name], out=room, where=(kept > 0) & (free >= totals[name]))
        passes = np.ones(hosts.size, np.bool_)
        passes[held.rows] = room >= 1
        for what in wants_of(ask.request, ask.shape) & held.closed.keys() if held.closed else ():
            passes[held.closed[what]] = False

        def room_of_all() -> Vector:
            found = np.full(hosts.size, np.inf)
            found[held.rows] = room
            return found

        def still_passes(host: HostState) -> bool:
            place = held.rows.searchsorted(host.row)
            if place == len(held.rows) or held.rows[place] != host.row:
                return True
            return all(
                host.free(name) - held.amounts[name][place] >= totals[name] for name in totals if name in held.amounts
            )

        why = "holds its room for a request that waits"
        again = None if any(hold.pools for hold in holds) else still_passes
        rule = Rule(
            RULE, passes, lambda host: why, always, lambda: np.zeros(hosts.size), room_of_all, still_passes=again
        )
        return [rule, *_group_rules(hosts, ask.request.group, holds)]


def _group_rules(hosts: Hosts, group: Group | None, holds: Sequence[Hold]) -> Iterator[Rule]:
    """A member that is preempting has no claim yet, and its group must not be taken elsewhere meanwhile."""
    if group is None or not (nodes := {c.node for hold in holds for c in hold.claims if c.group == group.id}):
        return
    near = hosts.mask_of(nodes)
    if key := group.domain:
        near = with_value(hosts, key, {value for row in near.nonzero()[0] for value in values_of(hosts.at(row), key)})
    if group.policy is GroupPolicy.AFFINITY:
        yield Rule(AFFINITY_RULE, near, lambda host: "is apart from a member of its group that is preempting", always)
    elif group.policy is GroupPolicy.ANTI_AFFINITY and key:
        yield Rule(ANTI_AFFINITY_RULE, ~near, lambda host: f"is in the {key} of a member that is preempting", always)


def wants_of(request: Request, shape: Shape) -> set[str]:
    """All that the request could contest with another: see `Hold.contested`."""
    wants = {*shape.totals, *(f"port {port.on_host}" for port in request.ports)}
    return wants | ({NUMA} if shape.numa else set()) | ({f"group {request.group.id}"} if request.group else set())


def sum_of(hosts: Hosts, holds: Sequence[Hold]) -> HeldTotals:
    memos = hosts.cache.memos_of_holds
    key = (hosts.memo("rows of nodes", object), *(hold.id for hold in holds))  # the object is new if rows have changed
    if key not in memos:
        if len(memos) >= _MAX_MEMOS:
            memos.clear()
        memos[key] = _sum_of(hosts, holds)
    return memos[key]  # type: ignore[no-any-return]


def _sum_of(hosts: Hosts, holds: Sequence[Hold]) -> HeldTotals:
    on_row: dict[int, Amounts] = {}
    closed: dict[str, list[int]] = {}
    for hold in holds:
        for node, amounts in hold.nodes.items():
            if host := hosts.by_id.get(node):
                kept = on_row.setdefault(host.row, {})
                kept.update({name: kept.get(name, 0) + amount for name, amount in amounts.items()})
                for what in hold.contested:
                    closed.setdefault(what, []).append(host.row)
    names = {name for kept in on_row.values() for name in kept}
    pools = [(key, name, amount) for hold in holds for key, each in hold.pools.items() for name, amount in each.items()]
    if not pools:
        rows = sorted(on_row)
        vectors = {name: np.array([on_row[row].get(name, 0) for row in rows], np.float64) for name in names}
        return HeldTotals(np.array(rows, np.intp), vectors, closed)
    vectors = {name: np.zeros(hosts.size) for name in names | {name for _, name, _ in pools}}
    for row, kept in on_row.items():
        for name, amount in kept.items():
            vectors[name][row] = amount
    for key, name, amount in pools:
        if is_pooled(hosts, name) and key in hosts.cache.pools:
            vectors[name][hosts.pool_users()[key]] += amount
    return HeldTotals(np.arange(hosts.size), vectors, closed)
