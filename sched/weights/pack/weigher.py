"""`strategy = pack`: prefer the node where a request takes the least usable capacity from the shapes in demand.

Filling the fullest node first leaves remainders that nothing fits, and strands one resource class when another runs
out. So this weigher learns which shapes are requested (`history`), and values each node by what could still go there
(`value`). Among nodes that lose much the same, it keeps instances of similar size together: deleting a small instance
from among large ones opens a gap that no large one can use.
"""

import copy
import math

import numpy as np
from oslo_config import cfg

from roost.sched.ledger.hosts import Follows, Hosts, HostState, Rows, Vector
from roost.sched.ledger.records import FlavorCatalog
from roost.sched.request import Ask
from roost.sched.weights.base import Weigher, multiplier_option
from roost.sched.weights.pack.history import ShapeHistory, summary_of
from roost.sched.weights.pack.states import NodeStates
from roost.sched.weights.pack.value import CapacityValue

SIZE_DISTANCE_WEIGHT = 0.002
RELEARN_EVERY = 2000
"""Requests between updates of the shape mix; fewer while the history is short. In between, losses stay cached."""


class PackWeigher(Weigher):
    strategy = "pack"
    options = multiplier_option("pack_weight_multiplier", 1.0, "How much packing counts under `strategy = pack`.")

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self.history: ShapeHistory | None = None
        self._states: NodeStates | None = None
        self._value: CapacityValue | None = None
        self._catalog: FlavorCatalog | None = None
        self._relearn_at = 0

    def observe(self, hosts: Hosts, ask: Ask) -> None:
        history = self._history_in(hosts)
        history.add(summary_of(ask.shape))
        if history.seen >= self._relearn_at:
            self._relearn_at = history.seen + min(history.seen // 2, RELEARN_EVERY)
            self._value = None

    def for_a_copy(self) -> "PackWeigher":
        """The copy builds its own `NodeStates` at first use, since it is given other `Hosts`."""
        twin = copy.copy(self)
        twin.history = copy.copy(self.history)  # `mix` replaces the counts, and nothing else touches the twin's
        return twin

    def weigh(self, hosts: Hosts, ask: Ask, rows: Rows) -> Vector | None:
        value = self._value_in(hosts)
        if (name := value.scarcest(ask.shape.totals)) is None:
            return None
        loss = value.loss(summary_of(ask.shape), rows)
        loss += SIZE_DISTANCE_WEIGHT * _size_distance(hosts, name, ask.shape.totals[name], rows)
        if loss[loss.argmax()] == np.inf:
            # Fitting will reject these nodes. Rank them last with a finite loss, so that scaling still works.
            unfit = loss == np.inf
            loss[unfit] = loss[~unfit].max(initial=0) + SIZE_DISTANCE_WEIGHT
        return np.negative(loss, out=loss)

    def _history_in(self, hosts: Hosts) -> ShapeHistory:
        self.history = self.history or ShapeHistory(hosts.cache)
        return self.history

    def _value_in(self, hosts: Hosts) -> CapacityValue:
        if self._states is None or self._states.hosts is not hosts:
            self._states, self._value = NodeStates(hosts), None
        catalog = hosts.cache.flavor_catalog
        if self._value is None or catalog is not self._catalog:
            mix = self._history_in(hosts).mix(catalog.flavors)
            self._value, self._catalog = CapacityValue(self._states, mix), catalog
        return self._value


def _size_distance(hosts: Hosts, name: str, amount: int, rows: Rows) -> Vector:
    """The log distance between an amount and the mean of each node's claims. 0 for a node with no claims."""

    def log_of_mean(host: HostState) -> float:
        used, claims = host.used(name), len(host.claims)
        return math.log(used / claims) if used > 0 and claims else math.nan

    means = hosts.column(("log of mean claim", name), log_of_mean, follows=Follows.CLAIMS)
    distance: Vector = np.fmax(np.abs(means[rows] - math.log(amount)), 0)
    return distance
