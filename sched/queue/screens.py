"""Cheap tests by amounts, which spare the queue most decisions that would fail. They never rule out one that fits."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from roost.common.requests import GroupPolicy
from roost.common.resources import Amounts
from roost.sched.filters.capacity import free_with_pools, is_pooled
from roost.sched.filters.held_room import sum_of
from roost.sched.filters.metadata import values_of
from roost.sched.ledger.cache import Cache
from roost.sched.ledger.hosts import Mask, Rows, Vector
from roost.sched.ledger.records import Hold
from roost.sched.queue.leavers import VICTIMS
from roost.sched.queue.placer import Moment, Placer, reach_when_cleared

MAX_REACHES = 256
_FEW_ROWS = 4


class Reaches:
    """For kinds of request that have failed, the nodes that they could ever use. `WaitingLine.reach` numbers these."""

    def __init__(self, cache: Cache) -> None:
        self._line = cache.line
        self.masks: list[Mask] = [np.ones(cache.hosts.size, np.bool_)]
        self.forget()

    @classmethod
    def of(cls, cache: Cache) -> "Reaches":
        """They last until a provider, node or aggregate changes."""
        return cache.hosts.memo("reaches", lambda: cls(cache))

    def note(self, kind: int, reach: Mask) -> None:
        number = next((n for n, known in enumerate(self.masks) if n and np.array_equal(known, reach)), 0)
        if not number and len(self.masks) < MAX_REACHES:
            number = len(self.masks)
            self.masks.append(reach)
        self._line.reach[self._line.kind == kind] = number

    def forget(self) -> None:
        del self.masks[1:]
        self._line.reach[:] = 0


def has_room(moment: Moment, amounts: Amounts, count: int, holds: Sequence[Hold], among: Mask, *, evicts: bool) -> bool:
    rooms, fits = {name: _room(moment.cache, name, evicts) for name in amounts}, among.copy()
    for name, amount in amounts.items():
        fits &= rooms[name] >= amount
    if not len(rows := fits.nonzero()[0]):
        return not count
    if len(rows) >= count + sum(len(hold.nodes) for hold in holds) and not any(hold.pools for hold in holds):
        return True
    kept = kept_on(moment.cache, rows, holds)
    copies = [(rooms[name].take(rows) - kept.get(name, 0)) // amount for name, amount in amounts.items()]
    return bool(np.maximum(np.minimum.reduce(copies), 0).sum() >= count)


def fit_on(moment: Moment, rows: Rows, reaches: Reaches, holds: Sequence[Hold] = ()) -> NDArray[np.bool_]:
    """Which rows of the waiting line could have one instance on one of these nodes. Many nodes are taken as one."""
    cache, line = moment.cache, moment.cache.line
    found = np.zeros(len(line.in_line), np.bool_)
    kept = kept_on(cache, rows, holds)
    cases: list[tuple[NDArray[np.bool_] | None, Mapping[str, Vector], bool]] = [(None, kept, False)]
    if kept:
        exempt = line.priority > min(hold.priority for hold in holds)
        if starts := [hold.start_at for hold in holds if hold.start_at is not None]:
            exempt |= line.time_limit <= max(starts) - moment.now
        cases.append((exempt, {}, False))
    if cache.preemptible:
        cases += [(line.preempts if some is None else line.preempts & some, less, True) for some, less, _ in cases]
    parts = [slice(n, n + 1) for n in range(len(rows))] if len(rows) <= _FEW_ROWS else [slice(None)]
    for applies, less, evicts in cases if parts else ():
        rooms = {name: (_room(cache, name, evicts).take(rows) - less.get(name, 0)).tolist() for name in line.amounts}
        for part in parts:
            fits = np.ones(len(found), np.bool_) if applies is None else applies.copy()
            if len(reaches.masks) > 1:
                fits &= np.array([mask[rows[part]].any() for mask in reaches.masks]).take(line.reach)
            for name, amounts in line.amounts.items():
                fits &= amounts <= max(0, *rooms[name][part])
            found |= fits
    return found


def most_when_empty(placer: Placer) -> float:
    """No more instances of the request than this could be placed, even on an empty fleet."""
    cache, hosts, group = placer.cache, placer.cache.hosts, placer.hard_group
    rows = reach_when_cleared(placer.decision(), in_service=False).nonzero()[0]
    copies = np.full(len(rows), 1 if placer.request.ports else np.inf)
    for name, amount in placer.amounts.items():
        copies = np.minimum(copies, hosts.capacity(name).take(rows) // amount)
    pooled = {name: amount for name, amount in placer.shape.totals.items() if name not in placer.amounts}
    bounds = [float(hosts.capacity(name).sum()) // amount for name, amount in pooled.items()]
    if group and group.policy is GroupPolicy.ANTI_AFFINITY:
        copies = np.minimum(copies, group.max_server_per_host)
    if group and (key := group.domain):
        places = hosts.column(("values of", key), lambda host: frozenset(values_of(host, key)), object).take(rows)
        in_place: dict[str, float] = {}
        for values, count in zip(places.tolist(), copies.tolist(), strict=True):
            in_place.update({value: in_place.get(value, 0) + count for value in values})
        copies = np.array(list(in_place.values()))
        if group.policy is GroupPolicy.ANTI_AFFINITY:
            copies = np.minimum(copies, group.max_server_per_host)
    together = group and group.policy is GroupPolicy.AFFINITY
    return min([float(copies.max(initial=0) if together else copies.sum()), *bounds]) if cache.nodes else 0


def _room(cache: Cache, name: str, evicts: bool) -> Vector:
    hosts = cache.hosts
    room = free_with_pools(hosts, name)
    if evicts:
        room = room + VICTIMS.amounts(hosts, name)
        if is_pooled(hosts, name):
            room += sum(used.get(name, 0) for (_, preemptible), used in cache.projects.used.items() if preemptible)
    return room


def kept_on(cache: Cache, rows: Rows, holds: Sequence[Hold]) -> dict[str, Vector]:
    """What the holds keep free on each of these nodes, by resource class. Empty if they are on none."""
    if not holds or not len((held := sum_of(cache.hosts, holds)).rows):
        return {}
    places = np.minimum(held.rows.searchsorted(rows), len(held.rows) - 1)
    is_held = held.rows.take(places) == rows
    return {name: each.take(places) * is_held for name, each in held.amounts.items()} if is_held.any() else {}
