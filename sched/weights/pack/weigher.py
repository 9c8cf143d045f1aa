"""`strategy = pack`: prefer the node where a request takes the least room from the shapes in demand.

Filling the fullest node first leaves remainders that nothing fits, and strands one class behind another. So
this weigher learns what is asked for (`pack_demand`), and values each node by what could still go there
(`pack_room`). Among nodes that lose much the same, it keeps instances of like size together: a small one that
leaves from among large ones opens a gap that no large one can use.
"""

import math

import numpy as np
from oslo_config import cfg

from roost.sched.ledger.hosts import Follows, Hosts, HostState, Rows, Vector
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher, multiplier_option
from roost.sched.weights.pack.history import ShapeHistory, summary_of
from roost.sched.weights.pack.states import NodeStates
from roost.sched.weights.pack.value import RoomValue

LIKENESS_WEIGHT = 0.002
RELEARN_EVERY = 2000
"""Requests. It is sooner while little has been seen. In between, what is known of each state holds."""


class PackWeigher(Weigher):
    strategy = "pack"
    options = multiplier_option("pack_weight_multiplier", 1.0, "How much packing counts under `strategy = pack`.")

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._demand: ShapeHistory | None = None
        self._states: NodeStates | None = None
        self._room: RoomValue | None = None
        self._catalog: FlavorCatalog | None = None
        self._relearn_at = 0

    def observe(self, hosts: Hosts, ask: Ask) -> None:
        demand = self._demand_in(hosts)
        demand.add(summary_of(ask.shape))
        if demand.seen >= self._relearn_at:
            self._relearn_at = demand.seen + min(demand.seen // 2, RELEARN_EVERY)
            self._room = None

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        room = self._room_in(hosts)
        if (name := room.scarcest(ask.shape.totals)) is None:
            return None
        loss = room.loss(summary_of(ask.shape), rows)
        loss += LIKENESS_WEIGHT * _unlikeness(hosts, name, ask.shape.totals[name], rows)
        if loss[loss.argmax()] == np.inf:
            # Fitting will turn these nodes down. They go last, without stretching the scale.
            unfit = loss == np.inf
            loss[unfit] = loss[~unfit].max(initial=0) + LIKENESS_WEIGHT
        return np.negative(loss, out=loss)

    def _demand_in(self, hosts: Hosts) -> ShapeHistory:
        self._demand = self._demand or ShapeHistory(hosts.cache)
        return self._demand

    def _room_in(self, hosts: Hosts) -> RoomValue:
        if self._states is None or self._states.hosts is not hosts:
            self._states, self._room = NodeStates(hosts), None
        catalog = hosts.cache.flavor_catalog
        if self._room is None or catalog is not self._catalog:
            mix = self._demand_in(hosts).mix(catalog.flavors)
            self._room, self._catalog = RoomValue(self._states, mix), catalog
        return self._room


def _unlikeness(hosts: Hosts, name: str, amount: int, rows: Rows) -> Vector:
    """How far an amount is from the mean of each node's claims, as a logarithm. 0 where there are none."""

    def log_of_mean(host: HostState) -> float:
        used, claims = host.used(name), len(host.claims)
        return math.log(used / claims) if used > 0 and claims else math.nan

    means = hosts.column(("log of mean claim", name), log_of_mean, follows=Follows.CLAIMS)
    distance: Vector = np.fmax(np.abs(means[rows] - math.log(amount)), 0)
    return distance
